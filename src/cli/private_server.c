#include "cli/private_server.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/unix.h"
#include "cli/broker.h"
#include "cli/launcher.h"
#include "cli/privilege.h"
#include "cli/run/allow.h"
#include "config/daemon.h"
#include "config/key.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* /tmp is often in memory, and the volumes must not be. */
#define DIRECTORY_PREFIX "/var/tmp/glovebox-private-"
#define LOG_TAIL_BYTES 4096

/* The client's side. */
struct gb_private_server {
    pid_t broker;
    int channel; /* the broker stops the server when this ends */
    int log;
};

/* Root's side. */
typedef struct instance {
    char *directory;
    int lock; /* on the directory; a directory that nobody has locked is abandoned */
    gb_strings overrides;
    gb_launcher launcher;
} instance;

static void add_overrides(const char *directory, bool trial, gb_strings *overrides)
{
    static const char *const fixed[] = {
        "deployment_mode=development",
        "auth_mode=dev",
        "ingress.listen=null",
        "e2b.listen=null",
        "sandbox.pool=0",
        "sandbox.files_changed_max=10000",
        "database.url_file=null",
        "artifacts.store=filesystem",
        "artifacts.directory=null",
        "artifacts.s3.endpoint=null",
    };
    for (size_t i = 0; i < GB_COUNT(fixed); i++)
        gb_strings_add(overrides, fixed[i]);
    gb_strings_add(overrides, trial ? "sandbox.trial_boot=true" : "sandbox.trial_boot=false");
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
    add_overrides(directory, false, &overrides);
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
static bool make_directory(instance *server, gb_error *err)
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

/* The end of the log, less its routine records, as lines that are safe to print. */
static void read_log(int log, gb_buffer *lines)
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
            gb_buffer_printf(lines, "%s\n", shown);
    }
}

static void show_log(int log)
{
    GB_AUTO_BUFFER lines = {0};
    read_log(log, &lines);
    if (lines.length)
        fputs(lines.data, stderr);
}

static bool prepare(instance *server, const char *config_file, bool trial, int impatience,
                    gb_error *err)
{
    remove_abandoned(config_file, impatience);
    if (!make_directory(server, err))
        return false;
    add_overrides(server->directory, trial, &server->overrides);
    int log = openat(server->lock, "log", O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    server->launcher = (gb_launcher){config_file, gb_strings_vector(&server->overrides), log,
                                     .impatience = impatience};
    return log >= 0 || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write to %s", server->directory);
}

/* After an unclean stop the directory stays, for the next private server to clear up. */
static bool stop(instance *server, gb_error *err)
{
    bool clean = gb_launcher_stop(&server->launcher, err);
    if (clean && server->directory && !remove_directory(server->directory))
        clean = GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot remove %s", server->directory);
    gb_close(&server->launcher.log);
    gb_close(&server->lock);
    gb_strings_release(&server->overrides);
    free(server->directory);
    return clean;
}

bool gb_private_trial(const char *config_file, gb_error *err)
{
    instance server = {.lock = -1, .launcher.log = -1};
    bool booted = prepare(&server, config_file, true, -1, err) &&
                  gb_launcher_start_one(&server.launcher, GB_ROLE_EXECUTOR, err);
    GB_AUTO_BUFFER lines = {0};
    if (!booted)
        read_log(server.launcher.log, &lines);
    if (lines.length) {
        /* The executor's own verdict comes last, so a long log loses its start. */
        size_t skipped = lines.length - GB_MIN(lines.length, sizeof err->message);
        gb_error_set(err, GB_EXECUTION_UNAVAILABLE, "%.*s", (int)(lines.length - skipped - 1),
                     lines.data + skipped);
    }
    return stop(&server, booted ? err : &(gb_error){0}) && booted;
}

/* The broker, which stays root. It reads nothing from the client, and not the log either. It
 * reports the start with the log, then names the directory, and reports the stop. */
static void keep_server(const char *config_file, const gb_config *config,
                        const gb_strings *overrides, int channel)
{
    instance server = {.lock = -1, .overrides = *overrides, .launcher.log = -1};
    gb_error err = {0};
    if (!gb_config_is_set(config, "policy.root"))
        gb_strings_add(&server.overrides, "policy.root=allow");
    /* There is no trial boot, since the first run shows as much. */
    bool started =
        prepare(&server, config_file, false, channel, &err) &&
        (gb_launcher_start(&server.launcher, config, &err) ||
         GB_FAIL(&err, GB_EXECUTION_UNAVAILABLE,
                 "the private server did not start: \"glovebox doctor\" checks this host"));
    if (gb_broker_report(channel, started ? NULL : &err, server.launcher.log) && started &&
        gb_send_message(channel, server.directory, strlen(server.directory), -1, 0))
        gb_wait_fd(channel, POLLIN, GB_NEVER);
    gb_broker_report(channel, stop(&server, &err) ? NULL : &err, -1);
}

static bool start(gb_private_server *server, const char *config_file, const gb_strings *overrides,
                  int impatience, gb_client **client, gb_error *err)
{
    /* Checked as it stands, so that a file for production still refuses what production does. */
    GB_AUTO(gb_config) *config = NULL;
    if (!gb_config_load(config_file, NULL, &config, err) ||
        !gb_broker_fork(-1, &server->broker, &server->channel, err))
        return false;
    if (server->broker == 0) {
        keep_server(config_file, config, overrides, server->channel);
        _exit(EXIT_SUCCESS);
    }
    struct pollfd watched[] = {{server->channel, POLLIN, 0}, {impatience, POLLIN, 0}};
    if (TEMP_FAILURE_RETRY(poll(watched, GB_COUNT(watched), -1)) > 0 && watched[1].revents)
        shutdown(server->channel, SHUT_WR);
    char directory[sizeof DIRECTORY_PREFIX "XXXXXX"] = {0};
    if (!gb_broker_await(server->channel, &server->log, err)) {
        if (gb_give_up_root(&(gb_error){0}))
            show_log(server->log);
        gb_close(&server->log);
        return false;
    }
    gb_receive_message(server->channel, directory, sizeof directory - 1, NULL);
    GB_AUTO_FREE char *url = gb_format("unix:%s/api.sock", directory);
    return gb_client_open(url, NULL, NULL, client, err) && gb_give_up_root(err);
}

bool gb_private_server_stop(gb_private_server *server, gb_error *err)
{
    if (!server)
        return true;
    bool clean = true;
    if (server->broker > 0) {
        shutdown(server->channel, SHUT_WR);
        clean = gb_broker_await(server->channel, NULL, err);
        TEMP_FAILURE_RETRY(waitpid(server->broker, NULL, 0));
    }
    if (!clean)
        show_log(server->log);
    gb_close(&server->log);
    gb_close(&server->channel);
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
    started->channel = started->log = -1;
    if (start(started, config_file, &overrides, impatience, client, err)) {
        *server = started;
        return true;
    }
    gb_private_server_stop(started, &(gb_error){0});
    return false;
}
