/* Trees, in both directions. The input is taken first as all that a guest says of a tree, and then
 * as an archive that a client uploads. */
#include "base/fd.h"
#include "fuzz/support/frames.h"
#include "fuzz/support/target.h"
#include "wire/protocol.h"
#include "worker/common/tar.h"

#include <archive.h>
#include <archive_entry.h>
#include <string.h>
#include <sys/stat.h>

#define NAMES_MAX 2048 /* more than an input has room for */

static void check_name(const char *name)
{
    GB_AUTO_FREE char *framed = gb_format("/%s/", name);
    REQUIRE(!strstr(framed, "//") && !strstr(framed, "/./") && !strstr(framed, "/../"));
}

/* Each name must be new, and lie at the top or in a directory that came before it. */
static void check_archive(const gb_buffer *tar, bool whole)
{
    static struct {
        char *name;
        bool is_directory;
    } seen[NAMES_MAX];
    size_t count = 0;
    struct archive *reader = archive_read_new();
    struct archive_entry *entry;
    archive_read_support_format_tar(reader);
    int status = archive_read_open_memory(reader, tar->data, tar->length);
    while (status == ARCHIVE_OK && (status = archive_read_next_header(reader, &entry)) == 0) {
        char *name = gb_copy_string(archive_entry_pathname(entry));
        bool is_directory = archive_entry_filetype(entry) == AE_IFDIR;
        name[strlen(name) - is_directory] = '\0';
        check_name(name);
        const char *slash = strrchr(name, '/');
        size_t above = slash ? (size_t)(slash - name) : 0;
        bool has_parent = !slash;
        for (size_t i = 0; i < count; i++) {
            REQUIRE(strcmp(seen[i].name, name) != 0);
            has_parent |= seen[i].is_directory && strlen(seen[i].name) == above &&
                          strncmp(seen[i].name, name, above) == 0;
        }
        REQUIRE(has_parent && count < NAMES_MAX && archive_entry_perm(entry) <= 0777);
        seen[count].name = name;
        seen[count++].is_directory = is_directory;
    }
    REQUIRE((status == ARCHIVE_EOF) == whole);
    archive_read_free(reader);
    while (count)
        free(seen[--count].name);
}

/* A client whose guest is ready, and then says all of `words`. */
static void begin(gb_fs_client *fs, gb_fs_operation operation, bytes words, int *peer)
{
    GB_AUTO_LINK guest = gb_link_over(-1, 0);
    GB_AUTO_LINK keeper = gb_link_over(-1, 0);
    gb_link_put(&guest, GB_FS_READY, 0, NULL, 0);
    gb_buffer_append(&guest.out, words.data, words.size);
    gb_link_put(&keeper, GB_WIRE_DATA, 0, guest.out.data, guest.out.length);
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 &&
            gb_write_all(ends[1], keeper.out.data, keeper.out.length));
    if (operation == GB_FS_PACK)
        shutdown(ends[1], SHUT_WR);
    else
        shutdown(ends[1], SHUT_RD);
    *peer = ends[1];
    fs->link = gb_link_over(ends[0], 2 * GB_CHUNK_SIZE);
    REQUIRE_OK(gb_fs_begin(fs, &(gb_fs_record){.head.number = operation, .name = "/"}, NULL, &err));
}

static void download(bytes input)
{
    GB_CLEANUP(gb_fs_client_release) gb_fs_client fs = GB_NO_FS_CLIENT;
    GB_AUTO_CLOSE int peer = -1;
    GB_AUTO_BUFFER tar = {0};
    begin(&fs, GB_FS_PACK, input, &peer);
    GB_AUTO(gb_tar_writer) *writer = gb_tar_writer_new(&fs, &tar);
    gb_error err = {0};
    while (!fs.done && gb_tar_writer_step(writer, &err))
        continue;
    REQUIRE(fs.done || (err.status != GB_INTERNAL && is_one_line(err.message)));
    check_archive(&tar, fs.done);
}

void __real_gb_fs_put(gb_link *link, uint8_t kind, const gb_fs_record *record);
void __wrap_gb_fs_put(gb_link *link, uint8_t kind, const gb_fs_record *record);
void __wrap_gb_fs_put(gb_link *link, uint8_t kind, const gb_fs_record *record)
{
    mode_t mode = record->head.mode;
    if (kind == GB_FS_ENTRY) {
        check_name(record->name);
        REQUIRE((S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode)) && !(mode & 07000));
    }
    if (record->head.flags & GB_FS_HARD_LINK)
        check_name(record->target);
    __real_gb_fs_put(link, kind, record);
}

static void upload(bytes input)
{
    GB_CLEANUP(gb_fs_client_release) gb_fs_client fs = GB_NO_FS_CLIENT;
    GB_AUTO_CLOSE int guest = -1;
    GB_AUTO_CLOSE int client = -1;
    GB_AUTO_CLOSE int body = socket_saying(input, SOCK_STREAM, &client);
    begin(&fs, GB_FS_UNPACK, (bytes){input.data, 0}, &guest);
    fs.byte_count = GB_FS_BYTES_MAX - (1 << 20); /* so that a file of holes soon ends */
    gb_error err;
    REQUIRE(
        gb_tar_unpack(body, &fs, &err) ||
        ((err.status == GB_BAD_REQUEST || err.status == GB_TOO_LARGE) && is_one_line(err.message)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bytes input = {data, GB_MIN(size, GB_CHUNK_SIZE)};
    download(input);
    upload(input);
    return 0;
}
