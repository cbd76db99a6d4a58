/* The contract of the workspace port, for every adapter. */
#include "support/subject.h"
#include "support/volume.h"

#include "base/buffer.h"
#include "base/digest.h"

#include <string.h>
#include <sys/stat.h>

#define OPTIONS(...) (&GB_INIT(gb_write_options, __VA_ARGS__))

static bool try_put(const char *path, const char *text, const gb_write_options *options,
                    gb_error *err)
{
    return gb_workspace_write(subject.workspace, path, text, strlen(text), options, NULL, err);
}

static gb_file_info put(const char *path, const char *text, const gb_write_options *options)
{
    gb_file_info info;
    ASSERT_OK(
        gb_workspace_write(subject.workspace, path, text, strlen(text), options, &info, &err));
    return info;
}

static void put_link(const char *path, const char *target)
{
    put(path, target, OPTIONS(.kind = GB_ENTRY_SYMLINK));
}

static bool try_get(const char *path, size_t limit, gb_error *err)
{
    GB_AUTO_FREE char *data = NULL;
    return gb_workspace_read(subject.workspace, path, limit, &data, &(gb_file_info){0}, err);
}

static gb_file_info expect_file(const char *path, const char *text, gb_provenance provenance)
{
    GB_AUTO_FREE char *data = NULL;
    gb_file_info info;
    gb_provenance asked;
    char sha256[GB_SHA256_SIZE];
    ASSERT_OK(gb_workspace_read(subject.workspace, path, 1000, &data, &info, &err));
    ASSERT_OK(gb_workspace_provenance(subject.workspace, path, &asked, &err));
    gb_sha256(text, strlen(text), sha256);
    assert_string_equal(data, text);
    assert_string_equal(info.sha256, sha256);
    assert_int_equal(info.provenance, provenance);
    assert_int_equal(asked, provenance);
    return info;
}

/* `expected` is like "directory/ file:3 link@ ...", with the dots for a truncated listing. */
static void expect_listing(const char *path, bool recursive, size_t limit, const char *expected)
{
    static const char signs[] = ":/@?";
    GB_AUTO(gb_listing) *listing = NULL;
    ASSERT_OK(gb_workspace_list(subject.workspace, path, recursive, limit, &listing, &err));
    GB_AUTO_BUFFER text = {0};
    for (size_t i = 0; i < listing->count; i++) {
        const gb_entry *entry = &listing->entries[i];
        gb_buffer_printf(&text, " %s%c%.0zu", entry->path, signs[entry->kind], entry->size_bytes);
    }
    gb_buffer_append_text(&text, listing->truncated ? " ..." : "");
    assert_string_equal(text.length ? text.data + 1 : "", expected);
}

static void links_resolve_only_while_they_stay_inside(void **state)
{
    (void)state;
    static const char *const links[][2] = {
        {"d/up", ".."},         {"d/side", "./e//../f"},  {"whole", "/workspace/d/"},
        {"top", "/workspace"},  {"chain", "whole/side"},  {"dangling", "d/new"},
        {"d/out", "../../tmp"}, {"far", "/proc/none"},    {"near", "/workspace2"},
        {"loop", "loop"},       {"back", "../workspace"}, {"above", "/workspace/.."},
    };
    static const char *const cases[][2] = {
        {"", "/workspace"},
        {".", "/workspace"},
        {"no/such", "/workspace/no/such"},
        {"d/up/d/up", "/workspace"},
        {"top/chain", "/workspace/d/f"},
        {"dangling/x", "/workspace/d/new/x"},
        {"%2e%2e/a\\b", "/workspace/%2e%2e/a\\b"},
    };
    static const char *const escapes[] = {
        "d/out", "far/f",  "near", "loop", "back/d", "above",      "d/up/far",
        "..",    "d/../d", "./d",  "d/",   "d//f",   "/proc/none", "/workspace/d",
    };
    put("d/e/f", "", NULL);
    for (size_t i = 0; i < GB_COUNT(links); i++)
        put_link(links[i][0], links[i][1]);
    gb_workspace *workspace = subject.workspace;
    char resolved[GB_PATH_SIZE];
    for (size_t i = 0; i < GB_COUNT(cases); i++) {
        ASSERT_OK(
            gb_workspace_resolve(workspace, cases[i][0], strlen(cases[i][0]), resolved, &err));
        assert_string_equal(resolved, cases[i][1]);
    }
    for (size_t i = 0; i < GB_COUNT(escapes); i++) {
        const char *path = escapes[i];
        ASSERT_FAILS(gb_workspace_resolve(workspace, path, strlen(path), resolved, &err),
                     GB_WORKSPACE_ESCAPE, path);
        ASSERT_FAILS(try_get(path, 10, &err), GB_WORKSPACE_ESCAPE, path);
        ASSERT_FAILS(try_put(path, "", NULL, &err), GB_WORKSPACE_ESCAPE, path);
    }
    ASSERT_FAILS(gb_workspace_resolve(workspace, "d\0e", 3, resolved, &err), GB_WORKSPACE_ESCAPE,
                 "NUL");
}

static void the_longest_path_works_and_no_link_extends_it(void **state)
{
    (void)state;
    char path[GB_PATH_SIZE - sizeof GB_WORKSPACE_ROOT] = "", resolved[GB_PATH_SIZE];
    for (size_t i = 0; i < sizeof path - 1; i++)
        path[i] = i % 256 == 255 ? '/' : 'x';
    put(path, "1", NULL);
    expect_file(path, "1", GB_PROVENANCE_TOOL_WRITTEN);
    put_link("l", path);
    ASSERT_OK(gb_workspace_resolve(subject.workspace, "l", 1, resolved, &err));
    assert_int_equal(strlen(resolved), 4096);
    ASSERT_FAILS(try_get("l/x", 10, &err), GB_WORKSPACE_ESCAPE, "too long");
}

static void trust_belongs_to_the_bytes_that_a_tool_wrote(void **state)
{
    (void)state;
    put("kept", "1", NULL);
    put("edited", "1", NULL);
    put("moved", "1", NULL);
    put("upload", "1", OPTIONS(.provenance = GB_PROVENANCE_UNKNOWN));
    put("bridged", "1", NULL);
    put("bridged", "1", OPTIONS(.provenance = GB_PROVENANCE_SANDBOX_WRITTEN));
    put_link("link", "kept");
    subject_act(SHELL(
        "printf 2 >edited; printf 3 >made; mv moved there",
        CHANGES({"edited", "2", 1}, {"made", "3", 1}, {"moved", NULL, 0}, {"there", "1", 1})));
    expect_file("kept", "1", GB_PROVENANCE_TOOL_WRITTEN);
    expect_file("link", "1", GB_PROVENANCE_TOOL_WRITTEN);
    expect_file("upload", "1", GB_PROVENANCE_UNKNOWN);
    expect_file("bridged", "1", GB_PROVENANCE_SANDBOX_WRITTEN);
    expect_file("edited", "2", subject.unrecorded);
    expect_file("made", "3", subject.unrecorded);
    expect_file("there", "1", subject.unrecorded);
    put("made", "4", NULL);
    expect_file("made", "4", GB_PROVENANCE_TOOL_WRITTEN);
    gb_provenance provenance;
    ASSERT_OK(gb_workspace_provenance(subject.workspace, "moved", &provenance, &err));
    assert_int_equal(provenance, GB_PROVENANCE_UNKNOWN);
}

static void a_write_keeps_the_mode_and_follows_links(void **state)
{
    (void)state;
    gb_file_info first = put("a/b/f", "1", NULL);
    assert_true(first.created);
    assert_int_equal(first.mode, 0644);
    subject_act(SHELL("test $(stat -c %a a)$(stat -c %a a/b) = 755755", .exit_code = 0));
    put("a/b/f", "2", OPTIONS(.mode = 0750));
    put_link("link", "a/b/f");
    assert_false(put("link", "3", NULL).created);
    assert_int_equal(expect_file("a/b/f", "3", GB_PROVENANCE_TOOL_WRITTEN).mode, 0750);
    put_link("link", "elsewhere");
    assert_true(put("c/d", "", OPTIONS(.kind = GB_ENTRY_DIRECTORY)).created);
    assert_false(put("c", "", OPTIONS(.kind = GB_ENTRY_DIRECTORY)).created);
    expect_listing("", true, 100, "a/ a/b/ a/b/f:1 c/ c/d/ link@");
}

static void the_wrong_kind_of_file_is_refused_by_name(void **state)
{
    (void)state;
    const gb_write_options *directory = OPTIONS(.kind = GB_ENTRY_DIRECTORY);
    const gb_write_options *link = OPTIONS(.kind = GB_ENTRY_SYMLINK);
    gb_listing *listing;
    put("d/f", "12345", NULL);
    ASSERT_FAILS(try_get("nope", 10, &err), GB_NOT_FOUND, "\"nope\"");
    ASSERT_FAILS(try_get("d/f/g", 10, &err), GB_NOT_FOUND, "\"d/f/g\" has a parent that is not a");
    ASSERT_FAILS(try_get("d", 10, &err), GB_TOOL_VALIDATION, "\"d\" is a directory");
    ASSERT_FAILS(try_get("d/f", 4, &err), GB_TOO_LARGE, "5 bytes");
    ASSERT_FAILS(try_put(".", "", NULL, &err), GB_TOOL_VALIDATION, "is a directory");
    ASSERT_FAILS(try_put("d", "x", link, &err), GB_TOOL_VALIDATION, "is a directory");
    ASSERT_FAILS(try_put("d/f/g/h", "", NULL, &err), GB_TOOL_VALIDATION, "not a directory");
    ASSERT_FAILS(try_put("d/f", "", directory, &err), GB_TOOL_VALIDATION, "not a directory");
    ASSERT_FAILS(try_put("e", "x", directory, &err), GB_TOOL_VALIDATION, "no bytes");
    ASSERT_FAILS(try_put("e", "", link, &err), GB_TOOL_VALIDATION, "target");
    ASSERT_FAILS(gb_workspace_list(subject.workspace, "d/f", false, 10, &listing, &err),
                 GB_TOOL_VALIDATION, "not a directory");
    ASSERT_FAILS(gb_workspace_list(subject.workspace, "d/f/g/h", false, 10, &listing, &err),
                 GB_TOOL_VALIDATION, "parent that is not a directory");
    ASSERT_FAILS(gb_workspace_list(subject.workspace, "d/g/h", false, 10, &listing, &err),
                 GB_NOT_FOUND, "does not exist");
    expect_listing("", true, 100, "d/ d/f:5");
}

static void a_listing_is_the_first_paths_in_byte_order(void **state)
{
    (void)state;
    expect_listing(".", true, 10, "");
    const char *const paths[] = {"b", "a/z", "\377", "a.txt", "a/b/c", "B", "a0"};
    for (size_t i = 0; i < GB_COUNT(paths); i++)
        put(paths[i], "1", NULL);
    put_link("l", "a");
    expect_listing("", true, 10, "B:1 a/ a.txt:1 a/b/ a/b/c:1 a/z:1 a0:1 b:1 l@ \377:1");
    expect_listing("", true, 5, "B:1 a/ a.txt:1 a/b/ a/b/c:1 ...");
    expect_listing("", false, 4, "B:1 a/ a.txt:1 a0:1 ...");
    expect_listing("l", false, 2, "a/b/ a/z:1");
    expect_listing("a", true, 0, "...");
}

static void a_streamed_write_shows_only_when_committed(void **state)
{
    (void)state;
    put("f", "old", NULL);
    GB_AUTO(gb_file_writer) *dropped = NULL;
    GB_AUTO(gb_file_writer) *kept = NULL;
    ASSERT_OK(gb_file_writer_open(subject.workspace, "d/g", NULL, &dropped, &err));
    ASSERT_OK(gb_file_writer_open(subject.workspace, "f", NULL, &kept, &err));
    ASSERT_OK(gb_file_writer_write(dropped, "x", 1, &err));
    ASSERT_OK(gb_file_writer_write(kept, "ne", 2, &err) &&
              gb_file_writer_write(kept, "w!", 2, &err));
    expect_listing("", true, 10, "f:3");
    gb_file_writer_free(GB_TAKE(dropped));

    GB_AUTO(gb_file_reader) *reader = NULL;
    ASSERT_OK(gb_file_reader_open(subject.workspace, "f", &reader, &err));
    assert_int_equal(gb_file_reader_info(reader)->size_bytes, 3);
    ASSERT_OK(gb_file_writer_commit(kept, NULL, &err));
    char data[8] = "";
    for (size_t done = 0, got = 1; got > 0; done += got)
        ASSERT_OK(gb_file_reader_read(reader, data + done, 2, &got, &err));
    assert_string_equal(data, "old");
    expect_file("f", "new!", GB_PROVENANCE_TOOL_WRITTEN);
    expect_listing("", true, 10, "f:4");
}

static void a_write_over_the_quota_loses_nothing(void **state)
{
    (void)state;
    size_t size = TEST_VOLUME_BYTES + TEST_VOLUME_BYTES / 2;
    GB_AUTO_FREE char *large = gb_alloc(size);
    put("f", "old", NULL);
    ASSERT_FAILS(gb_workspace_write(subject.workspace, "f", large, size, NULL, NULL, &err),
                 GB_QUOTA_EXCEEDED, "\"f\"");
    expect_file("f", "old", GB_PROVENANCE_TOOL_WRITTEN);
    ASSERT_OK(gb_workspace_write(subject.workspace, "f", large, 1 << 20, NULL, NULL, &err));
}

int main(int argc, char **argv)
{
    subject_choose(argc, argv);
    umask(077);
    const struct CMUnitTest tests[] = {
        SUBJECT_TEST(links_resolve_only_while_they_stay_inside),
        SUBJECT_TEST(the_longest_path_works_and_no_link_extends_it),
        SUBJECT_TEST(trust_belongs_to_the_bytes_that_a_tool_wrote),
        SUBJECT_TEST(a_write_keeps_the_mode_and_follows_links),
        SUBJECT_TEST(the_wrong_kind_of_file_is_refused_by_name),
        SUBJECT_TEST(a_listing_is_the_first_paths_in_byte_order),
        SUBJECT_TEST(a_streamed_write_shows_only_when_committed),
        SUBJECT_TEST(a_write_over_the_quota_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
