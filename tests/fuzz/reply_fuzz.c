/* What the command line reads from a server. The input is a downloaded tree, the head of a reply to
 * an upgrade, the frames of an attached process, and text to be printed. */
#include "base/fd.h"
#include "base/text.h"
#include "cli/attach/frames.h"
#include "cli/copy/unpack.h"
#include "cli/upgrade.h"
#include "fuzz/support/frames.h"
#include "fuzz/support/target.h"

#include <fts.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void unpack(int stream, gb_sink sink)
{
    REQUIRE(lseek(stream, 0, SEEK_SET) == 0);
    gb_unpack_tar(stream, &sink, &(gb_error){0});
    gb_sink_release(&sink);
}

/* Nothing lies beside the top, nothing is special, and no file is larger than the stream. */
static void check_written(char *root, size_t size)
{
    FTS *walk = fts_open((char *[]){root, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    for (const FTSENT *found; (found = fts_read(walk));) {
        REQUIRE(found->fts_level != 1 || strcmp(found->fts_name, "top") == 0);
        REQUIRE(found->fts_info != FTS_DEFAULT);
        REQUIRE(found->fts_info != FTS_F || (!(found->fts_statp->st_mode & (S_ISUID | S_ISGID)) &&
                                             (size_t)found->fts_statp->st_size <= size));
    }
    fts_close(walk);
}

/* With this stand-in the broker's job is done in this process. */
bool __wrap_gb_is_privileged(void);
bool __wrap_gb_is_privileged(void)
{
    return false;
}

static void read_tree(const uint8_t *data, size_t size)
{
    GB_AUTO_CLOSE int stream = memfd_create("tree", MFD_CLOEXEC);
    GB_AUTO_CLOSE int repacked = memfd_create("repacked", MFD_CLOEXEC);
    GB_AUTO_FREE char *root = gb_format("%s/out", scratch_directory());
    GB_AUTO(gb_outputs) *outputs = NULL;
    REQUIRE(gb_write_all(stream, data, size) && mkdir(root, 0700) == 0);
    REQUIRE_OK(gb_outputs_open_tree(root, "top", &outputs, &err));
    unpack(stream, gb_directory_sink(outputs, "top"));
    unpack(stream, gb_tar_sink(repacked, "top"));
    check_written(root, size);
    remove_tree(root);
}

static void read_frames(bytes input)
{
    GB_CLEANUP(gb_attached_release) gb_attached attached = {0};
    gb_error failure = {0};
    for (gb_frame frame; !attached.result && take_frame(&input, &frame) &&
                         gb_attached_take(&attached, &frame, &failure);)
        gb_buffer_truncate(&attached.output, 0);
    REQUIRE(is_one_line(failure.message) && (attached.started || !attached.result));
}

static void print_text(const char *data, size_t size)
{
    json_auto_t *value = gb_json_text(data, size);
    GB_AUTO_BUFFER json = {0};
    gb_json_append(&json, value);
    if (!value)
        return;
    GB_AUTO_FREE char *shown = gb_printable_json(json.data);
    GB_AUTO_FREE char *twice = gb_printable(shown);
    json_auto_t *back = json_loads(shown, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    REQUIRE(json_equal(value, back) && strcmp(shown, twice) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int descriptors = count_descriptors();
    read_tree(data, size);
    read_frames((bytes){data, size});
    print_text((const char *)data, size);
    gb_upgrade_head head;
    REQUIRE(!gb_upgrade_read_head((const char *)data, size, &head) || head.size <= size);
    REQUIRE(count_descriptors() == descriptors);
    return 0;
}
