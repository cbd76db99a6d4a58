/* Another process makes random changes on the ext4 mounted at argv[1]. The reports, applied one
 * after another to a model, must always add up to what a full rehash finds. argv[2] is the seed. */
#include "support/check.h"
#include "support/random.h"
#include "support/volume.h"

#include "base/digest.h"
#include "base/fd.h"
#include "ports/values.h"

#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROUNDS 400
#define FILES_MAX 4096
#define MAPPINGS 4
#define FILE_SIZE 64

typedef struct batch {
    int operations;
    bool overflow; /* first fill the kernel's queue, so that all of them go unannounced */
} batch;

static const char *mount_point;
static uint64_t seed;
static char *mappings[MAPPINGS];
static struct {
    char *path;
    char sha256[GB_SHA256_SIZE];
} model[FILES_MAX];
static size_t model_count, rehashed, described;

/* Few names, so that operations collide. Some lie outside the workspace. */
static char *random_path(bool inside)
{
    static const char *const names[] = {"a", "b", "c", ".d", "\377"};
    GB_AUTO_BUFFER path = {0};
    gb_buffer_append_text(&path, inside || random_below(&seed, 6) ? "" : "../tmp/");
    for (size_t left = 1 + random_below(&seed, 3); left > 0; left--)
        gb_buffer_printf(&path, "%s%s", RANDOM_OF(&seed, names), left > 1 ? "/" : "");
    return gb_buffer_take(&path);
}

static bool write_byte(const char *path, int flags, bool restore_times)
{
    GB_AUTO_CLOSE int fd = open(path, O_RDWR | flags, 0644);
    struct stat before;
    char byte = (char)random_below(&seed, 3);
    return fd >= 0 && fstat(fd, &before) == 0 && ftruncate(fd, FILE_SIZE) == 0 &&
           pwrite(fd, &byte, 1, 0) == 1 && restore_times &&
           futimens(fd, (struct timespec[]){before.st_atim, before.st_mtim}) == 0;
}

/* Maps the file in place of another, and writes nothing yet. */
static bool remap(const char *path, char **mapping)
{
    if (*mapping)
        munmap(GB_TAKE(*mapping), FILE_SIZE);
    GB_AUTO_CLOSE int fd = open(path, O_RDWR);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0 || status.st_size == 0 || !S_ISREG(status.st_mode))
        return false;
    char *made = mmap(NULL, FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    *mapping = made == MAP_FAILED ? NULL : made;
    return *mapping;
}

/* Many fail, for want of a parent or the like, and that is as good as any other outcome. */
static bool operate(const char *path, const char *other, char **mapping)
{
    switch (random_below(&seed, 17)) {
    case 0:
    case 1:
        return write_byte(path, O_CREAT, false);
    case 2:
        return write_byte(path, 0, true);
    case 3:
    case 4:
        return mkdir(path, 0755) == 0;
    case 5:
    case 6:
        return remove(path) == 0;
    case 7:
        return rename(path, other) == 0;
    case 8:
        return renameat2(AT_FDCWD, path, AT_FDCWD, other, RENAME_EXCHANGE) == 0;
    case 9:
        return link(path, other) == 0;
    case 10:
        return random_below(&seed, 4) ? mknod(path, S_IFREG, 0) == 0 : symlink("a", path) == 0;
    case 11:
        return truncate(path, 1 + (off_t)random_below(&seed, FILE_SIZE)) == 0;
    case 12:
    case 13:
        return remap(path, mapping);
    case 14:
        return close(open(path, O_RDONLY)) == 0;
    default:
        return *mapping && ++**mapping;
    }
}

static void overflow_the_queue(void)
{
    GB_AUTO_BUFFER limit = {0};
    if (!gb_read_file(AT_FDCWD, "/proc/sys/fs/fanotify/max_queued_events", 64, &limit) ||
        !gb_write_file(AT_FDCWD, "../tmp/0", "", 0644))
        _exit(1);
    long count = strtol(limit.data, NULL, 10) + 1; /* The events of one name merge. */
    for (long i = 0; i < count; i++) {
        GB_AUTO_FREE char *from = gb_format("../tmp/%ld", i);
        GB_AUTO_FREE char *to = gb_format("../tmp/%ld", (i + 1) % count);
        if (rename(from, to) != 0)
            _exit(1);
    }
}

static _Noreturn void act(int channel)
{
    for (batch next; read(channel, &next, sizeof next) == sizeof next;) {
        if (next.overflow)
            overflow_the_queue();
        for (int i = 0; i < next.operations; i++) {
            GB_AUTO_FREE char *path = random_path(false);
            GB_AUTO_FREE char *other = random_path(false);
            operate(path, other, &RANDOM_OF(&seed, mappings));
        }
        gb_write_all(channel, "", 1);
    }
    _exit(0);
}

static size_t model_find(const char *path)
{
    size_t at = 0;
    while (at < model_count && strcmp(model[at].path, path) != 0)
        at++;
    return at;
}

/* An empty digest removes the path. */
static void model_set(const char *path, const char *sha256)
{
    size_t at = model_find(path);
    assert_true(at < FILES_MAX);
    if (at == model_count)
        model[model_count++].path = gb_copy_string(path);
    GB_SET_STRING(model[at].sha256, sha256);
    if (!*sha256) {
        free(model[at].path);
        model[at] = model[--model_count];
    }
}

static size_t apply_changes(gb_workspace *volume)
{
    GB_AUTO(gb_result) *result = gb_alloc(sizeof *result);
    ASSERT_OK(gb_volume_changes(volume, FILES_MAX, NULL, result, &err));
    assert_false(result->files_changed_truncated);
    for (size_t i = 0; i < result->files_changed_count; i++) {
        const gb_file_change *change = &result->files_changed[i];
        size_t at = model_find(change->path);
        assert_int_equal(change->change == GB_CREATED, at == model_count);
        assert_int_equal(change->change == GB_DELETED, !*change->sha256);
        assert_true(at == model_count || strcmp(model[at].sha256, change->sha256) != 0);
        model_set(change->path, change->sha256);
    }
    return result->files_changed_count;
}

static int rehash(const char *path, const struct stat *status, int flag, struct FTW *where)
{
    (void)flag, (void)where;
    if (!S_ISREG(status->st_mode))
        return 0;
    GB_AUTO_CLOSE int fd = open(path, O_RDONLY);
    char sha256[GB_SHA256_SIZE];
    assert_true(gb_sha256_fd(fd, UINT64_MAX, sha256, NULL));
    size_t at = model_find(path + strlen("./"));
    if (at == model_count || strcmp(model[at].sha256, sha256) != 0)
        fail_msg("a change of %s was missed", path);
    rehashed++;
    return 0;
}

/* Before a round, so that much of what the tracker remembers is out of date. */
static void expect_true_descriptions(gb_workspace *volume)
{
    for (size_t i = 0; i < model_count; i++) {
        gb_file_info info;
        gb_error err;
        if (!gb_workspace_describe(volume, model[i].path, &info, &err))
            continue;
        GB_AUTO_CLOSE int fd = open(model[i].path, O_RDONLY);
        char sha256[GB_SHA256_SIZE];
        assert_true(gb_sha256_fd(fd, UINT64_MAX, sha256, NULL));
        assert_string_equal(info.sha256, sha256);
        described++;
    }
}

static void write_through_the_port(gb_workspace *volume)
{
    GB_AUTO_FREE char *path = random_path(true);
    char resolved[GB_PATH_SIZE], data[FILE_SIZE] = {(char)random_below(&seed, 3)};
    gb_file_info info;
    gb_error err;
    if (gb_workspace_resolve(volume, path, strlen(path), resolved, &err) &&
        gb_workspace_write(volume, path, data, sizeof data, NULL, &info, &err))
        model_set(resolved + sizeof GB_WORKSPACE_ROOT, info.sha256);
}

/* Returns the number of changes that were reported. */
static size_t play_round(gb_workspace *volume, int actor, int round)
{
    size_t changes = 0;
    bool racing = round % 10 == 3;
    for (size_t left = 1 + random_below(&seed, 3); left > 0; left--) {
        batch next = {racing ? 1000 : (int)random_below(&seed, 30), round % 80 == 7};
        assert_true(gb_write_all(actor, &next, sizeof next));
        while (racing && poll(&(struct pollfd){actor, POLLIN, 0}, 1, 0) == 0)
            changes += apply_changes(volume);
        assert_int_equal(read(actor, &(char){0}, 1), 1);
        if (random_below(&seed, 3) == 0)
            write_through_the_port(volume);
    }
    if (round % 3 == 0)
        expect_true_descriptions(volume);
    changes += apply_changes(volume);
    rehashed = 0;
    assert_int_equal(nftw(".", rehash, 16, FTW_PHYS), 0);
    assert_int_equal(rehashed, model_count);
    return changes;
}

static void reports_add_up_to_a_full_rehash(void **state)
{
    (void)state;
    GB_AUTO(gb_workspace) *volume = open_test_volume(mount_point, FILES_MAX);
    int channel[2], status;
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel), 0);
    pid_t actor = fork();
    gb_close(&channel[actor == 0 ? 0 : 1]);
    if (actor == 0)
        act(channel[1]);
    seed = ~seed;
    size_t changes = 0;
    for (int round = 0; round < ROUNDS; round++)
        changes += play_round(volume, channel[0], round);
    print_message("%zu changes\n", changes);
    assert_true(changes > ROUNDS && described > ROUNDS);
    gb_close(&channel[0]);
    assert_int_equal(waitpid(actor, &status, 0), actor);
    assert_int_equal(status, 0);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    mount_point = argv[1];
    seed = strtoull(argv[2], NULL, 10);
    const struct CMUnitTest tests[] = {cmocka_unit_test(reports_add_up_to_a_full_rehash)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
