#include "config/root_files.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/secret.h"
#include "base/unix.h"
#include "config/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define SOCKET_NAME "reload.sock"
#define FILE_BYTES_MAX (1 << 20)

static struct {
    pthread_mutex_t lock;
    gb_buffer copies; /* a path and its text in turns, each ending in a NUL */
    bool fresh;
} kept = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void add_copy(const char *path, gb_buffer *copies)
{
    GB_AUTO_SECRET text = {0};
    if (!path || !gb_read_file(AT_FDCWD, path, FILE_BYTES_MAX, &text) ||
        strlen(text.data) != text.length)
        return;
    gb_buffer_append(copies, path, strlen(path) + 1);
    gb_buffer_append(copies, text.data, text.length + 1);
}

static void copy_all(const gb_config *config, gb_buffer *copies)
{
    add_copy(config->worker.certificate_file, copies);
    add_copy(config->worker.key_file, copies);
    add_copy(config->uplink.credential_file, copies);
    add_copy(config->uplink.ca_file, copies);
    for (size_t i = 0; i < config->egress.credentials.count; i++)
        add_copy(config->egress.credentials.items[i].secret_file, copies);
}

bool gb_root_files_send(const gb_config *config, gb_error *err)
{
    GB_AUTO_FREE char *path = gb_format("%s/" GB_WORKER_DIRECTORY, config->service.state_dir);
    GB_AUTO_CLOSE int directory = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    GB_AUTO_CLOSE int worker = directory < 0 ? -1 : gb_unix_connect(directory, SOCKET_NAME);
    if (worker < 0)
        return errno == ENOENT || errno == ECONNREFUSED ||
               GB_FAIL_ERRNO(err, GB_FORBIDDEN, "cannot reach the worker in %s", path);
    GB_AUTO_SECRET copies = {0};
    copy_all(config, &copies);
    GB_AUTO_CLOSE int file = memfd_create("files", MFD_CLOEXEC);
    return (gb_write_all(file, copies.data, copies.length) &&
            gb_send_message(worker, "\n", 1, file, MSG_NOSIGNAL)) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot send the worker its files");
}

void gb_root_files_remember(const gb_config *config)
{
    GB_LOCKED(&kept.lock);
    gb_buffer_wipe(&kept.copies);
    copy_all(config, &kept.copies);
}

bool gb_root_files_listen(int directory, int *listener, gb_error *err)
{
    *listener = gb_unix_listen(directory, SOCKET_NAME, geteuid(), getegid(), 0600);
    return (*listener >= 0 && gb_set_nonblocking(*listener)) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot listen in the worker's directory");
}

static bool receive_copies(int sender, gb_buffer *copies)
{
    GB_AUTO_CLOSE int file = -1;
    struct stat status;
    char word;
    if (gb_receive_message(sender, &word, 1, &file) <= 0 || fstat(file, &status) != 0)
        return false;
    size_t size = (size_t)status.st_size;
    if (pread(file, gb_buffer_reserve(copies, size), size, 0) != status.st_size)
        return false;
    gb_buffer_commit(copies, size);
    return true;
}

void gb_root_files_receive(int listener)
{
    GB_LOCKED(&kept.lock);
    kept.fresh = false;
    for (int sender; (sender = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0;
         close(sender)) {
        GB_AUTO_SECRET copies = {0};
        if (!receive_copies(sender, &copies))
            continue;
        gb_buffer earlier = kept.copies;
        kept.copies = copies;
        kept.fresh = true;
        copies = earlier;
    }
}

bool gb_root_files_find(const char *path, size_t limit, gb_buffer *text)
{
    GB_LOCKED(&kept.lock);
    for (size_t at = 0; at < kept.copies.length;) {
        const char *name = kept.copies.data + at;
        at += strlen(name) + 1;
        const char *copy = at < kept.copies.length ? kept.copies.data + at : "";
        at += strlen(copy) + 1;
        if (strcmp(name, path) != 0 || strlen(copy) > limit)
            continue;
        if (!kept.fresh)
            GB_LOG(GB_WARNING, "config.file_not_reloaded", GB_TEXT("file", path),
                   GB_TEXT("message", "only root can read it, so it is used as it was: send "
                                      "SIGHUP to glovebox serve, or use systemctl reload"));
        gb_buffer_append_text(text, copy);
        return true;
    }
    return false;
}
