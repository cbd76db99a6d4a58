/* Change tracking, case by case, on the ext4 mounted at argv[1]. */
#include "support/check.h"
#include "support/volume.h"

#include "base/digest.h"
#include "base/fd.h"
#include "base/text.h"
#include "ports/values.h"
#include "workspace/tracker.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define INODES_MAX 2000

static const char *mount_point;
static gb_workspace *volume;

static int open_volume(void **state)
{
    (void)state;
    volume = open_test_volume(mount_point, INODES_MAX);
    return 0;
}

static int close_volume(void **state)
{
    (void)state;
    gb_workspace_free(volume);
    return 0;
}

static gb_result *collect(size_t limit)
{
    gb_result *result = gb_alloc(sizeof *result);
    ASSERT_OK(gb_volume_changes(volume, limit, NULL, result, &err));
    return result;
}

/* `expected` is like "+created ~modified -deleted ...", with the dots for a truncated listing. */
static void expect_within(size_t limit, const char *script, const char *expected)
{
    run_shell(script);
    GB_AUTO(gb_result) *result = collect(limit);
    GB_AUTO_BUFFER text = {0};
    static const char signs[] = {[GB_CREATED] = '+', [GB_MODIFIED] = '~', [GB_DELETED] = '-'};
    for (size_t i = 0; i < result->files_changed_count; i++) {
        const gb_file_change *change = &result->files_changed[i];
        gb_buffer_printf(&text, " %c%s", signs[change->change], change->path);
    }
    gb_buffer_append_text(&text, result->files_changed_truncated ? " ..." : "");
    assert_string_equal(text.length ? text.data + 1 : "", expected);
}

static void expect(const char *script, const char *expected)
{
    expect_within(1000, script, expected);
}

/* A measure of work that a busy machine cannot change. */
static uint64_t bytes_read(void)
{
    GB_AUTO_BUFFER text = {0};
    assert_true(gb_read_file(AT_FDCWD, "/proc/thread-self/io", 4096, &text));
    return strtoull(text.data + strlen("rchar:"), NULL, 10);
}

static void only_bytes_of_regular_files_count(void **state)
{
    (void)state;
    expect("echo 1 >a; mkdir -p d/e; : >d/empty; mkfifo p; ln -s a l; ln -s ../tmp t",
           "+a +d/empty");
    expect("touch a; chmod 755 a; echo 1 >a; cat a l >../tmp/a; echo 2 >b; rm b", "");
    expect("cp -p a ../tmp/a; echo 2 >a; touch -r ../tmp/a a", "~a");
    expect("rm a; mkdir a; echo 1 >a/a; rm -r d; echo 1 >d", "-a +a/a +d -d/empty");
    expect("rm d; ln -s a d; mv ../tmp/a p", "-d +p");
    expect("echo 1 >\"$(printf 'x\\377')y\"; chmod 000 x* a/a a", "+x\377y");
}

static void every_name_of_a_file_is_reported(void **state)
{
    (void)state;
    expect("mkdir d; echo 1 >a; ln a d/b; ln a ../tmp/c", "+a +d/b");
    expect("echo 2 >>../tmp/c", "~a ~d/b");
    expect("mv d e; echo 3 >>e/b", "~a -d/b +e/b");
    expect("mv e ../tmp; echo 4 >../tmp/e/new", "-e/b");
    expect("mv ../tmp/e f", "+f/b +f/new");
}

static void untouched_bytes_are_not_read(void **state)
{
    (void)state;
    static const char zeros[4 << 20];
    expect("mkdir d; head -c 8M /dev/zero >d/big", "+d/big");
    ASSERT_OK(gb_workspace_write(volume, "upload", zeros, sizeof zeros, NULL, NULL, &err));
    uint64_t before = bytes_read();
    expect("echo 1 >d/small; head -c 1 d/big upload >/dev/null", "+d/small");
    expect("mv d e", "-d/big -d/small +e/big +e/small");
    gb_file_info info;
    ASSERT_OK(gb_workspace_describe(volume, "e/big", &info, &err));
    ASSERT_OK(gb_workspace_describe(volume, "upload", &info, &err));
    assert_int_equal(info.provenance, GB_PROVENANCE_TOOL_WRITTEN);
    assert_in_range(bytes_read() - before, 0, 1 << 20);
    expect("ln e/big x; ln e/big y; echo 1 >>x", "~e/big +x +y");
    assert_in_range(bytes_read() - before, 8 << 20, 10 << 20);
}

static int absorbs_until_meddling;
static void (*meddle)(void);

__typeof__(gb_tracker_absorb) __real_gb_tracker_absorb, __wrap_gb_tracker_absorb;
void __wrap_gb_tracker_absorb(gb_tracker *tracker)
{
    if (absorbs_until_meddling && --absorbs_until_meddling == 0)
        meddle();
    __real_gb_tracker_absorb(tracker);
}

/* The tracker reads its events as a round begins, and again just after it has found out whether a
 * file has a writer. `action` runs at that moment, for the next round's `nth` file. */
static void meddle_at_file(int nth, void (*action)(void))
{
    absorbs_until_meddling = 1 + nth;
    meddle = action;
}

static char *mapping;

static void map_and_stall(void)
{
    GB_AUTO_CLOSE int fd = open("a", O_RDWR);
    mapping = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert_ptr_not_equal(mapping, MAP_FAILED);
    ++*mapping;
    run_shell(": <a; sleep 0.2"); /* The tracker ignores what its own process opens. */
}

static void a_mapping_made_during_a_slow_look_is_followed(void **state)
{
    (void)state;
    meddle_at_file(1, map_and_stall);
    expect("echo 1 >a", "+a");
    ++*mapping;
    expect(":", "~a");
    munmap(mapping, 1);
}

/* Removes a, and gives its inode number to d/e/new. mknod raises no event on the file itself. */
static void reuse_a_number(void)
{
    struct stat old, made = {0};
    assert_int_equal(stat("a", &old), 0);
    assert_int_equal(unlink("a"), 0);
    for (int i = 0; made.st_ino != old.st_ino; i++) {
        GB_AUTO_FREE char *path = gb_format("../tmp/%d", i);
        assert_int_equal(mknod(path, S_IFREG | 0644, 0), 0);
        assert_int_equal(stat(path, &made), 0);
        assert_int_equal(rename(path, made.st_ino == old.st_ino ? "d/e/new" : path), 0);
    }
}

static void a_reused_inode_number_brings_no_old_digest(void **state)
{
    (void)state;
    run_shell("echo 1 >a; mkdir -p d/e; echo 2 >d/b");
    meddle_at_file(2, reuse_a_number);
    GB_AUTO(gb_result) *result = collect(10);
    assert_int_equal(result->files_changed_count, 3);
    assert_string_equal(result->files_changed[2].path, "d/e/new");
    assert_int_equal(result->files_changed[2].size_bytes, 0);
    expect(":", "-a");
}

static void reuse_a_number_and_link(void)
{
    reuse_a_number();
    assert_int_equal(link("d/e/new", "../tmp/link"), 0);
}

static void a_reused_number_that_passes_for_a_link_is_corrected(void **state)
{
    (void)state;
    meddle_at_file(2, reuse_a_number_and_link);
    expect("echo 1 >a; mkdir -p d/e; echo 2 >d/b", "+a +d/b +d/e/new");
    expect(":", "-a ~d/e/new");
}

static void a_cut_listing_prefers_shallow_and_visible_paths(void **state)
{
    (void)state;
    expect_within(3, "mkdir -p .cache a/b; touch .cache/1 .cache/2 a/b/1 a/b/2 a/c z .env",
                  "+.env +a/c +z ...");
    expect("", "");
    expect_within(2, "rm .cache/1 a/b/1", "-.cache/1 -a/b/1");
}

static void huge_sparse_files_are_listed_without_a_digest(void **state)
{
    (void)state;
    run_shell("truncate -s 1T a; truncate -s 30M b c d; head -c 5M /dev/zero >e");
    uint64_t before = bytes_read();
    GB_AUTO(gb_result) *result = collect(10);
    assert_in_range(bytes_read() - before, 35 << 20, TEST_VOLUME_BYTES);
    assert_int_equal(result->files_changed_count, 5);
    assert_int_equal(result->files_changed[0].size_bytes, 1ULL << 40);
    assert_string_equal(result->files_changed[0].sha256, "");
    assert_true(gb_is_sha256(result->files_changed[4].sha256));
    expect("head -c 1 a >/dev/null", "");
    expect("echo 1 | dd of=a conv=notrunc status=none", "~a");
    gb_file_info info;
    ASSERT_FAILS(gb_workspace_describe(volume, "a", &info, &err), GB_TOO_LARGE, "sparse");
    expect("rm a", "-a");
}

static void what_lies_too_deep_truncates_the_listing(void **state)
{
    (void)state;
    expect("/usr/bin/python3 -c 'import os\n"
           "for _ in range(10000): os.mkdir(\"d\"); os.chdir(\"d\")\n"
           "open(\"deep\", \"w\")'; echo 1 >d/a",
           "+d/a ...");
    expect("echo 2 >b", "+b ...");
    GB_AUTO(gb_listing) *listing = NULL;
    ASSERT_OK(gb_workspace_list(volume, "", true, 10000, &listing, &err));
    assert_true(listing->truncated);
    expect("rm -r d", "-d/a");
}

static void too_many_links_truncate_the_listing(void **state)
{
    (void)state;
    run_shell("mkdir d; echo 1 >a; /usr/bin/python3 -c 'import os\n"
              "for i in range(15000): os.link(\"a\", f\"d/{i}\")'");
    GB_AUTO(gb_result) *made = collect(100000);
    assert_true(made->files_changed_truncated);
    assert_in_range(made->files_changed_count, INODES_MAX, 14000);
    run_shell("rm -r d");
    GB_AUTO(gb_result) *removed = collect(100000);
    assert_int_equal(removed->files_changed_count, made->files_changed_count - 1);
    expect("echo 1 >b", "+b");
}

static void writes_through_the_port_are_no_change(void **state)
{
    (void)state;
    expect("echo 1 >old", "+old");
    ASSERT_OK(gb_workspace_write(volume, "old", "2", 1, NULL, NULL, &err));
    ASSERT_OK(gb_workspace_write(volume, "d/e/new", "3", 1, NULL, NULL, &err));
    expect("echo 4 >d/e/other", "+d/e/other");
    ASSERT_OK(gb_workspace_write(volume, "f/gone", "5", 1, NULL, NULL, &err));
    expect("printf 6 >d/e/new; rm -r f", "~d/e/new -f/gone");

    gb_provenance provenance;
    expect("printf 3 >d/e/new", "~d/e/new");
    ASSERT_OK(gb_workspace_provenance(volume, "d/e/new", &provenance, &err));
    assert_int_equal(provenance, GB_PROVENANCE_SANDBOX_WRITTEN);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    mount_point = argv[1];
#define CASE(test) cmocka_unit_test_setup_teardown(test, open_volume, close_volume)
    const struct CMUnitTest tests[] = {
        CASE(only_bytes_of_regular_files_count),
        CASE(every_name_of_a_file_is_reported),
        CASE(untouched_bytes_are_not_read),
        CASE(a_mapping_made_during_a_slow_look_is_followed),
        CASE(a_reused_inode_number_brings_no_old_digest),
        CASE(a_reused_number_that_passes_for_a_link_is_corrected),
        CASE(a_cut_listing_prefers_shallow_and_visible_paths),
        CASE(huge_sparse_files_are_listed_without_a_digest),
        CASE(what_lies_too_deep_truncates_the_listing),
        CASE(too_many_links_truncate_the_listing),
        CASE(writes_through_the_port_are_no_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
