#include "cli/database.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "builder/store.h"
#include "config/daemon.h"
#include "config/database_url.h"
#include "confine/identity.h"
#include "db/tokens.h"
#include "images/catalog.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Before a server's first start, the directory is made as the worker would make it. */
static bool open_directory(gb_config *config, int *directory, gb_error *err)
{
    const gb_service_config *service = &config->service;
    GB_AUTO_FREE char *path = gb_format("%s/" GB_WORKER_DIRECTORY, service->state_dir);
    *directory = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (*directory >= 0)
        return true;
    gb_daemon daemon = {.config = config, .lock = -1};
    bool claimed = gb_daemon_claim(&daemon, GB_WORKER_DIRECTORY, service->worker_uid,
                                   service->worker_gid, 0700, directory, err);
    gb_close(&daemon.lock);
    return claimed;
}

bool gb_open_server_database(gb_config *config, const char *url, gb_db **db, gb_error *err)
{
    GB_AUTO_CLOSE int directory = -1;
    if (geteuid() != 0)
        return gb_db_open(GB_DATABASE_FILE, url, db, err);
    if (!open_directory(config, &directory, err))
        return false;
    umask(0077);
    if (fchdir(directory) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot enter the worker's directory");
    return gb_become(config->service.worker_uid, config->service.worker_gid, err) &&
           gb_db_open(GB_DATABASE_FILE, url, db, err);
}

static bool check_snapshots(gb_config *config, const char *url, const char *digest, gb_error *err)
{
    GB_AUTO(gb_db) *db = NULL;
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_open_server_database(config, url, &db, err) ||
        !gb_db_run(db,
                   "SELECT COUNT(*) FROM snapshots WHERE image_digest = $1 AND state <> 'deleting'",
                   GB_VALUES(GB_SQL_TEXT(digest)), &rows, err))
        return GB_WRAP(err,
                       "cannot tell whether snapshots need the image, so mend this or add --force");
    int64_t count = gb_rows_number(rows, 0, 0);
    return count == 0 ||
           GB_FAIL(err, GB_BAD_REQUEST,
                   "%" PRId64 " snapshot%s cannot be restored without this image: see \"glovebox "
                   "snapshot list\", or add --force to remove it all the same",
                   count, count == 1 ? "" : "s");
}

/* A child does the looking, since it gives up root for that. */
static bool check_in_child(gb_config *config, const char *url, const char *digest, gb_error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make a pipe");
    GB_AUTO_CLOSE int answer = ends[0];
    gb_error verdict = {0};
    pid_t child = fork();
    if (child == 0) {
        if (check_snapshots(config, url, digest, &verdict))
            verdict.status = GB_OK;
        _exit(!gb_write_all(ends[1], &verdict, sizeof verdict));
    }
    close(ends[1]);
    bool answered = gb_read_full(answer, &verdict, sizeof verdict) == sizeof verdict;
    if (child > 0)
        waitpid(child, NULL, 0);
    if (!answered)
        return GB_FAIL(err, GB_INTERNAL, "cannot look for snapshots: add --force to go without");
    verdict.message[sizeof verdict.message - 1] = '\0';
    *err = verdict;
    return verdict.status == GB_OK;
}

bool gb_check_no_snapshot_needs(gb_config *config, int images, const char *image, gb_error *err)
{
    char resolved[GB_IMAGE_DIGEST_SIZE];
    bool by_digest = gb_starts_with(image, "sha256:");
    if (!by_digest && !gb_image_resolve(images, image, resolved, err))
        return true; /* Removing it will say what is wrong. */
    const char *digest = by_digest ? image : resolved;
    GB_AUTO_STRINGS entries = {0};
    GB_AUTO_STRINGS names = {0};
    GB_AUTO_FREE char *url = NULL;
    if (!gb_image_entries(images, &entries, err) || !gb_read_database_url(config, &url, err))
        return false;
    gb_image_names(images, &entries, digest, &names);
    GB_AUTO_FREE char *file =
        gb_format("%s/" GB_WORKER_DIRECTORY "/" GB_DATABASE_FILE, config->service.state_dir);
    bool only_a_name_goes = !by_digest && names.count > 1;
    return only_a_name_goes || (!url && access(file, F_OK) != 0) ||
           check_in_child(config, url, digest, err);
}
