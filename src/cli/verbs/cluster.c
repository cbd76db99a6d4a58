/* glovebox cluster keys */
#include "base/error.h"
#include "base/fd.h"
#include "cli/numbers.h"
#include "cli/verb.h"
#include "tls/authority.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_DAYS 365
#define DAYS_MAX 3650
#define AUTHORITY_DAYS (DAYS_MAX + 1)

typedef struct keys_options {
    const char *authority, *days;
} keys_options;

typedef enum holder {
    EXECUTOR,
    WORKER,
    AUTHORITY,
    HOLDERS,
} holder;

/* The last is left out when the authority is an existing one, whose key stays where it is. */
static const struct {
    const char *name;
    holder of;
    bool is_key;
    const char *destination;
} files[] = {
    {"ca.crt", AUTHORITY, false, "cluster.ca_file, on every host"},
    {"executor.crt", EXECUTOR, false, "cluster.cert_file, on executors"},
    {"executor.key", EXECUTOR, true, "cluster.key_file, on executors"},
    {"worker.crt", WORKER, false, "cluster.cert_file, on workers"},
    {"worker.key", WORKER, true, "cluster.key_file, on workers"},
    {"ca.key", AUTHORITY, true, "for renewals; keep it off those hosts"},
};

static bool get_authority(const char *directory, gb_tls_credential *authority, gb_error *err)
{
    if (!directory)
        return gb_tls_new_authority(AUTHORITY_DAYS, authority, err);
    GB_AUTO_FREE char *certificate = gb_format("%s/ca.crt", directory);
    GB_AUTO_FREE char *key = gb_format("%s/ca.key", directory);
    return gb_tls_read_authority(certificate, key, authority, err);
}

/* Writes all of the files, or leaves none of them. */
static bool write_files(const char *path, const gb_tls_credential *made, size_t count,
                        gb_error *err)
{
    GB_AUTO_CLOSE int directory = -1;
    if ((mkdir(path, 0700) != 0 && errno != EEXIST) ||
        (directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot use the directory %s", path);
    for (size_t i = 0; i < count; i++) {
        GB_AUTO_CLOSE int fd =
            openat(directory, files[i].name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                   files[i].is_key ? 0600 : 0644);
        if (fd >= 0 && gb_tls_write_pem(&made[files[i].of], files[i].is_key, fd) && fsync(fd) == 0)
            continue;
        gb_error_set_errno(err, GB_BAD_REQUEST, "nothing was made, since %s/%s cannot be created",
                           path, files[i].name);
        for (size_t ours = fd >= 0 ? i + 1 : i; ours > 0; ours--)
            unlinkat(directory, files[ours - 1].name, 0);
        return false;
    }
    return true;
}

static bool keys(gb_invocation *invocation, gb_error *err)
{
    const keys_options *options = invocation->options;
    size_t count = GB_COUNT(files) - (options->authority != NULL);
    gb_tls_credential made[HOLDERS] = {0};
    uint64_t days = DEFAULT_DAYS;
    bool written =
        gb_read_count("--days", options->days, 1, DAYS_MAX, &days, err) &&
        get_authority(options->authority, &made[AUTHORITY], err) &&
        gb_tls_issue(&made[AUTHORITY], GB_TLS_EXECUTOR, (int)days, &made[EXECUTOR], err) &&
        gb_tls_issue(&made[AUTHORITY], GB_TLS_WORKER, (int)days, &made[WORKER], err) &&
        write_files(invocation->operands[0], made, count, err);
    for (holder each = 0; each < HOLDERS; each++)
        gb_tls_credential_release(&made[each]);
    for (size_t i = 0; written && i < count; i++)
        printf("%-13s %s\n", files[i].name, files[i].destination);
    return written;
}

static const gb_option options[] = {
    {"authority", GB_OPTION_TEXT, offsetof(keys_options, authority), "DIR",
     .help = "renew: sign with the ca.crt and ca.key there, in place of new ones"},
    {"days", GB_OPTION_TEXT, offsetof(keys_options, days), "N",
     .help = "how long the two credentials last (default: 365)"},
};

static const gb_action actions[] = {
    {"keys", "DIR", "Make the credentials with which workers and executors know each other",
     options, GB_COUNT(options), sizeof(keys_options), 1, 1, .run = keys},
};

const gb_verb gb_verb_cluster = {actions, GB_COUNT(actions)};
