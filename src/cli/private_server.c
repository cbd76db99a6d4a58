#include "cli/private_server.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/unix.h"
#include "cli/launcher.h"
#include "cli/run/allow.h"
#include "config/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* /tmp is often in memory, and the volumes must not be. */
#define DIRECTORY_PREFIX "/var/tmp/glovebox-private-"
#define LOG_TAIL_BYTES 4096

struct gb_private_server {
    char *directory;
    int lock; /* on the directory; a directory that nobody has locked is abandoned */
    gb_strings overrides;
    gb_launcher launcher;
};

static void add_overrides(const char *directory, gb_strings *overrides)
{
    static const char *const fixed[] = {
        "deployment_mode=development",
        "auth_mode=dev",
        "sandbox.pool=0",
        "sandbox.trial_boot=false", /* Its first run shows as much. */
        "sandbox.files_changed_max=10000",
        "database.url_file=null",
        "artifacts.store=filesystem",
        "artifacts.directory=null",
        "artifacts.s3.endpoint=null",
    };
    for (size_t i = 0; i < GB_COUNT(fixed); i++)
        gb_strings_add(overrides, fixed[i]);
    gb_strings_adopt(overrides, gb_format("state_dir=%s/state", directory));
    gb_strings_adopt(overrides, gb_format("listen=[\"unix:%s/api.sock\"]", directory));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static bool remove_directory(const char *directory)
{
    return nftw(directory, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) == 0;
}

/* Anyone can put something of this name in /var/tmp, so it must be root's own, and still there. */
static int lock_directory(const char *directory, int how)
{
    GB_AUTO_CLOSE int fd = open(directory, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || flock(fd, how) != 0 || lstat(directory, &status) != 0)
        return -1;
    struct stat opened;
    bool is_ours = fstat(fd, &opened) == 0 && opened.st_ino == status.st_ino &&
                   opened.st_uid == 0 && (opened.st_mode & ALLPERMS) == S_IRWXU;
    errno = EPERM;
    return is_ours ? gb_take_fd(&fd) : -1;
}

/* An executor removes what its predecessor left outside the directory, such as cgroups. It refuses
 * to start while that one is still stopping, and the directory then waits for another time. */
static void remove_if_abandoned(const char *directory, const char *config_file, int impatience)
{
    GB_AUTO_CLOSE int lock = lock_directory(directory, LOCK_EX | LOCK_NB);
    if (lock < 0)
        return;
    GB_AUTO_STRINGS overrides = {0};
    add_overrides(directory, &overrides);
    gb_launcher launcher = {config_file, gb_strings_vector(&overrides), -1,
                            .impatience = impatience};
    gb_error ignored = {0};
    if (faccessat(lock, "state/" GB_EXECD_DIRECTORY, F_OK, 0) != 0 ||
        (gb_launcher_start_one(&launcher, GB_ROLE_EXECUTOR, &ignored) &&
         gb_launcher_stop(&launcher, &ignored)))
        remove_directory(directory);
}

static void remove_abandoned(const char *config_file, int impatience)
{
    glob_t found = {0};
    if (glob(DIRECTORY_PREFIX "??????", GLOB_NOSORT, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            remove_if_abandoned(found.gl_pathv[i], config_file, impatience);
    globfree(&found);
}

/* Until the lock is held, another process may take the new directory for an abandoned one. */
static bool make_directory(gb_private_server *server, gb_error *err)
{
    do {
        char directory[] = DIRECTORY_PREFIX "XXXXXX";
        if (!mkdtemp(directory))
            break;
        server->lock = lock_directory(directory, LOCK_EX);
        if (server->lock >= 0) {
            server->directory = gb_copy_string(directory);
            return true;
        }
    } while (errno == ENOENT);
    return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make a private server's directory in /var/tmp");
}

/* Prints the end of the log, less its routine records. */
static void show_log(int log)
{
    char tail[LOG_TAIL_BYTES + 1] = {0};
    off_t start = GB_MAX(lseek(log, 0, SEEK_END) - LOG_TAIL_BYTES, 0);
    if (pread(log, tail, LOG_TAIL_BYTES, start) <= 0)
        return;
    char *rest = tail;
    if (start > 0)
        strsep(&rest, "\n");
    for (const char *line; (line = strsep(&rest, "\n"));) {
        json_auto_t *record = json_loads(line, 0, NULL);
        const char *level = gb_json_string(json_object_get(record, "level"));
        const char *message = gb_json_string(json_object_get(record, "message"));
        GB_AUTO_FREE char *shown = gb_printable(message ? message : line);
        if (*line && !(level && strcmp(level, "info") == 0))
            fprintf(stderr, "%s\n", shown);
    }
}

static bool start(gb_private_server *server, const char *config_file, int impatience, gb_error *err)
{
    /* Checked as it stands, so that a file for production still refuses what production does. */
    GB_AUTO(gb_config) *config = NULL;
    if (!gb_config_load(config_file, NULL, &config, err))
        return false;
    remove_abandoned(config_file, impatience);
    if (!make_directory(server, err))
        return false;
    add_overrides(server->directory, &server->overrides);
    int log = openat(server->lock, "log", O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    server->launcher = (gb_launcher){config_file, gb_strings_vector(&server->overrides), log,
                                     .impatience = impatience};
    if (log < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write to %s", server->directory);
    if (gb_launcher_start(&server->launcher, config, err))
        return true;
    show_log(log);
    return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                   "the private server did not start: \"glovebox doctor\" checks this host");
}

bool gb_private_server_stop(gb_private_server *server, gb_error *err)
{
    if (!server)
        return true;
    /* After an unclean stop the directory stays, for the next private server to clear up. */
    bool clean = gb_launcher_stop(&server->launcher, err);
    if (!clean)
        show_log(server->launcher.log);
    else if (server->directory && !remove_directory(server->directory))
        clean = GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot remove %s", server->directory);
    gb_close(&server->launcher.log);
    gb_close(&server->lock);
    gb_strings_release(&server->overrides);
    free(server->directory);
    free(server);
    return clean;
}

bool gb_default_server_exists(void)
{
    const char *name;
    GB_AUTO_CLOSE int directory = gb_open_parent(&GB_DEFAULT_LISTEN[strlen("unix:")], &name);
    GB_AUTO_CLOSE int connection = directory < 0 ? -1 : gb_unix_connect(directory, name);
    return connection >= 0 || (errno != ENOENT && errno != ECONNREFUSED);
}

bool gb_reach_server(const char *config_file, const gb_strings *allowed, int impatience,
                     gb_client **client, gb_private_server **server, gb_error *err)
{
    GB_AUTO_STRINGS overrides = {0};
    if (!gb_allow_overrides(allowed, &overrides, err))
        return false;
    if (config_file && gb_client_has_url())
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "--config is for a private server, but GLOVEBOX_URL names another: drop "
                       "one of them");
    if (!config_file && (gb_client_has_url() || gb_default_server_exists()))
        return allowed->count == 0
                   ? gb_client_open_default(client, err)
                   : GB_FAIL(
                         err, GB_BAD_REQUEST,
                         "--allow is for a private server, and a running server's hosts are its "
                         "operator's to list: unset GLOVEBOX_URL and pass --config /dev/null");
    if (geteuid() != 0)
        return GB_FAIL(err, GB_FORBIDDEN,
                       "%s a private server needs root: use sudo, or set GLOVEBOX_URL to a "
                       "running server",
                       config_file ? "--config is for a private server, and starting"
                                   : "no server is running, and starting");

    gb_private_server *started = gb_alloc(sizeof *started);
    started->overrides = overrides;
    overrides = (gb_strings){0};
    started->lock = started->launcher.log = -1;
    if (start(started, config_file, impatience, err)) {
        GB_AUTO_FREE char *url = gb_format("unix:%s/api.sock", started->directory);
        if (gb_client_open(url, NULL, NULL, client, err)) {
            *server = started;
            return true;
        }
    }
    gb_private_server_stop(started, &(gb_error){0});
    return false;
}
