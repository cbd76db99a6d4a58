/* A snapshot's records. The input is compressed first, so that changes get past the checksum. What
 * unpacks must stay inside its trees, and must pack and unpack again. */
#include "base/fd.h"
#include "fuzz/support/target.h"
#include "packer/trees.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

static const char *const names[] = {"workspace", "tmp", "root", "memory"};
static const gb_packer_task task = {
    .memory = true, .origin.root = true, .max_bytes = UINT64_MAX, .fast = true};

/* Any owner and mode is taken, and none is set, so that the target needs no root. */
int __wrap_fchown(int fd, uid_t owner, gid_t group);
int __wrap_fchown(int fd, uid_t owner, gid_t group)
{
    (void)fd, (void)owner, (void)group;
    return 0;
}

int __wrap_fchownat(int directory, const char *name, uid_t owner, gid_t group, int flags);
int __wrap_fchownat(int directory, const char *name, uid_t owner, gid_t group, int flags)
{
    (void)directory, (void)owner, (void)group;
    REQUIRE(!strchr(name, '/') && flags == AT_SYMLINK_NOFOLLOW);
    return 0;
}

int __wrap_fchmod(int fd, mode_t mode);
int __wrap_fchmod(int fd, mode_t mode)
{
    (void)fd;
    REQUIRE(mode <= 07777);
    return 0;
}

static void check_place(int place)
{
    size_t count = 0;
    GB_AUTO_LISTING *listing = gb_directory_list(place);
    while (gb_directory_next(listing))
        count++;
    REQUIRE(count == GB_COUNT(names));
}

/* Unpacks into new trees. If that works and `again` is a file, it packs them there. */
static bool unpack(int stream, int again)
{
    GB_AUTO_FREE char *path = gb_format("%s/place", scratch_directory());
    REQUIRE(mkdir(path, 0700) == 0);
    GB_AUTO_CLOSE int place = gb_directory_open(AT_FDCWD, path);
    int tops[GB_COUNT(names)];
    for (size_t i = 0; i < GB_COUNT(names); i++)
        REQUIRE(mkdirat(place, names[i], 0700) == 0 &&
                (tops[i] = gb_directory_open(place, names[i])) >= 0);
    gb_trees trees = {tops[0], tops[1], tops[2], -1, tops[3]};
    const char *why_no_memory;
    gb_error failure;
    bool unpacked = gb_unpack_trees(&task, &trees, stream, &why_no_memory, &failure);
    REQUIRE(unpacked || (failure.status == GB_EXECUTION_REJECTED && is_one_line(failure.message)));
    check_place(place);
    if (unpacked && again >= 0)
        REQUIRE_OK(gb_pack_trees(&task, &trees, again, &err));
    for (size_t i = 0; i < GB_COUNT(names); i++)
        close(tops[i]);
    remove_tree(path);
    return unpacked;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int descriptors = count_descriptors();
    GB_AUTO_FREE char *frame = gb_alloc(ZSTD_compressBound(size));
    size_t length = ZSTD_compress(frame, ZSTD_compressBound(size), data, size, 1);
    int stream = memfd_create("stream", MFD_CLOEXEC), again = memfd_create("again", MFD_CLOEXEC);
    REQUIRE(!ZSTD_isError(length) && gb_write_all(stream, frame, length));
    if (unpack(stream, again))
        REQUIRE(unpack(again, -1));
    close(stream), close(again);
    REQUIRE(count_descriptors() == descriptors);
    return 0;
}
