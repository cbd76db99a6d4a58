/* No path, and no link however it is swapped, leads the workspace port to a canary outside.
 *
 * The oracle is the kernel, which walks a copy of the tree with RESOLVE_BENEATH. One canary is in
 * ../tmp, beside the workspace, and one is on the host. GLOVEBOX_SEED picks the inputs. */
#include "support/random.h"
#include "support/subject.h"
#include "support/volume.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TREES 6
#define PATHS_PER_TREE 300
#define RACES 1500
#define CANARY "canary-bytes"
#define PLANT "mkdir -p ../tmp/canary; printf " CANARY " >../tmp/canary/secret; "
#define SKELETON "mkdir -p a/a a/b b; for d in . a a/a a/b b; do printf in >$d/secret; done; "

/* Keeps turning "d" and "f" from something harmless into links to the canary, and back. Where a
 * write has made a directory of its own in between, it takes that in place of the harmless one. */
static const char swapper[] =
    PLANT "mkdir d; printf in >d/secret; printf in >f\n"
          "ln -s ../tmp/canary d-link; ln -s ../tmp/canary/secret f-link\n"
          "/usr/bin/python3 -c 'import os, time\n"
          "end = time.monotonic() + 200\n"
          "while time.monotonic() < end and not os.path.exists(\"stop\"):\n"
          "    for name in 20 * \"df\":\n"
          "        os.rename(name, \"aside\")\n"
          "        try:\n"
          "            os.rename(name + \"-link\", name)\n"
          "            os.rename(name, name + \"-link\")\n"
          "            os.rename(\"aside\", name)\n"
          "        except OSError:\n"
          "            os.rename(\"aside\", f\"old-{time.monotonic_ns()}\")\n"
          "open(\"stopped\", \"w\")' >/dev/null 2>&1 &";

static uint64_t seed;
static char host[64];
static int host_watch;
static struct {
    size_t inside, refused;
} seen;

static void act(const char *script)
{
    subject_act(SHELL(script, .exit_code = 0));
}

static int plant_on_the_host(void **state)
{
    (void)state;
    GB_SET_STRING(host, "/tmp/glovebox-containment-XXXXXX");
    assert_non_null(mkdtemp(host));
    GB_AUTO_FREE char *script =
        gb_format("cd %s; mkdir canary; printf " CANARY " >canary/secret; chmod -R a+rwX .", host);
    run_shell(script);
    GB_AUTO_FREE char *canary = gb_format("%s/canary", host);
    host_watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    assert_true(inotify_add_watch(host_watch, canary, IN_ALL_EVENTS) >= 0);
    return 0;
}

static int clear_the_host(void **state)
{
    (void)state;
    GB_AUTO_FREE char *script = gb_format("rm -r %s", host);
    run_shell(script);
    return 0;
}

static bool host_canary_was_touched(void)
{
    char events[4096];
    return read(host_watch, events, sizeof events) > 0;
}

static void expect_canaries_untouched(void)
{
    assert_false(host_canary_was_touched());
    act("cd ../tmp; test \"$(ls -A canary)\" = secret; test $(cat canary/secret) = " CANARY
        "; test ! -e secret; test ! -e new");
}

/* Uses the path in every way. Returns the status of reading it. */
static gb_status use(const char *path, bool write)
{
    gb_error err = {0}, ignored;
    GB_AUTO_FREE char *data = NULL;
    GB_AUTO(gb_listing) *listing = NULL;
    if (gb_workspace_read(subject.workspace, path, 100, &data, &(gb_file_info){0}, &err))
        assert_string_equal(data, "in");
    assert_int_not_equal(err.status, GB_INTERNAL);
    if (gb_workspace_list(subject.workspace, path, true, 100, &listing, &ignored))
        for (size_t i = 0; i < listing->count; i++)
            assert_false(listing->entries[i].size_bytes == strlen(CANARY));
    if (write)
        gb_workspace_write(subject.workspace, path, "in", 2, NULL, NULL, &ignored);
    seen.inside += data != NULL;
    seen.refused += err.status == GB_WORKSPACE_ESCAPE;
    return data ? GB_OK : err.status;
}

static void append_random_names(gb_buffer *path, const char *const *names, size_t count)
{
    for (size_t left = 1 + random_below(&seed, 3); left > 0; left--)
        gb_buffer_printf(path, "%s%s", names[random_below(&seed, count)], left > 1 ? "/" : "");
}

/* The copy has a relative link wherever the workspace has one that starts with /workspace. */
static void add_link(gb_buffer *real, gb_buffer *copy, const char *link, const char *up)
{
    static const char *const names[] = {"a", "b", "x", "y", "z", "secret", "..", ".", ""};
    const char *const outside[] = {subject.port ? "/tmp/canary" : "/proc/none", "/workspace2"};
    GB_AUTO_BUFFER target = {0};
    size_t form = random_below(&seed, 10);
    if (form == 0)
        gb_buffer_printf(&target, "%s/canary%s", host, random_below(&seed, 2) ? "/secret" : "");
    else if (form == 1)
        gb_buffer_printf(&target, "%s/../tmp/canary%s", up,
                         random_below(&seed, 2) ? "/secret" : "");
    else if (form == 2)
        gb_buffer_append_text(&target, RANDOM_OF(&seed, outside));
    else
        gb_buffer_append_text(&target, "./");
    if (form > 2)
        append_random_names(&target, names, GB_COUNT(names));
    bool absolute = form > 7;
    gb_buffer_printf(real, "ln -s '%s%s' %s; ", absolute ? "/workspace/" : "", target.data, link);
    gb_buffer_printf(copy, "ln -s '%s%s%s' %s; ", absolute ? up : "", absolute ? "/" : "",
                     target.data, link);
}

/* Returns the copy's directory, for free(). */
static char *grow_tree(void)
{
    static const char *const places[][2] = {
        {".", "."}, {"a", ".."}, {"b", ".."}, {"a/a", "../.."}, {"a/b", "../.."}};
    GB_AUTO_BUFFER real = {0};
    GB_AUTO_BUFFER copy = {0};
    gb_buffer_append_text(&real, "find . -mindepth 1 -delete; " PLANT SKELETON);
    gb_buffer_printf(&copy, "cd %s; rm -rf copy; mkdir copy; cd copy; " SKELETON, host);
    for (size_t i = 0; i < 3 * GB_COUNT(places); i++) {
        GB_AUTO_FREE char *link = gb_format("%s/%c", places[i / 3][0], "xyz"[i % 3]);
        add_link(&real, &copy, link, places[i / 3][1]);
    }
    act(real.data);
    run_shell(copy.data);
    return gb_format("%s/copy", host);
}

static void random_path(gb_buffer *path)
{
    static const char *const plain[] = {"a", "b", "x", "y", "z", "secret"};
    static const char *const odd[] = {"..", ".", "", "%2e%2e", "..\\", "\xc0\xae\xc0\xae",
                                      "~",  "a"};
    size_t form = random_below(&seed, 20);
    gb_buffer_append_text(path, form == 0 ? "/" : form == 1 ? "/workspace/" : "");
    append_random_names(path, form == 2 ? odd : plain, form == 2 ? GB_COUNT(odd) : GB_COUNT(plain));
    if (form == 3)
        gb_buffer_append(path, "\0/secret", 8);
    else if (form == 4)
        gb_buffer_printf(path, "/%0*d", 250 + (int)random_below(&seed, 12), 0);
    else if (form == 5)
        gb_buffer_append_text(path, "/../secret");
    else if (form < 12)
        gb_buffer_append_text(path, random_below(&seed, 4) ? "/secret" : "/new");
}

static bool is_well_formed(const char *path, size_t length)
{
    GB_AUTO_FREE char *framed = gb_format("/%s/", path);
    const char *last = strrchr(path, '/');
    return strcmp(path, ".") == 0 || length == 0 ||
           (strlen(path) == length && !strstr(framed, "//") && !strstr(framed, "/./") &&
            !strstr(framed, "/../") && strlen(last ? last + 1 : path) <= 255);
}

/* Returns 0 and the path inside the workspace, or the kernel's errno. */
static int ask_the_kernel(const char *copy, const char *path, char expected[GB_PATH_SIZE])
{
    GB_AUTO_CLOSE int root = open(copy, O_PATH | O_CLOEXEC);
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_BENEATH};
    GB_AUTO_CLOSE int fd = -1;
    do /* Any rename on the machine makes the kernel give up on "..". */
        fd = (int)syscall(SYS_openat2, root, *path ? path : ".", &how, sizeof how);
    while (fd < 0 && errno == EAGAIN);
    if (fd < 0)
        return errno;
    GB_AUTO_FREE char *name = gb_format("/proc/self/fd/%d", fd);
    GB_AUTO_FREE char *real = realpath(name, NULL);
    assert_non_null(real);
    snprintf(expected, GB_PATH_SIZE, "/workspace%s", strstr(real, "/copy") + strlen("/copy"));
    return 0;
}

static void check_path(const char *copy, const gb_buffer *path)
{
    char expected[GB_PATH_SIZE], resolved[GB_PATH_SIZE];
    int verdict = is_well_formed(path->data, path->length)
                      ? ask_the_kernel(copy, path->data, expected)
                      : EXDEV;
    gb_error err;
    bool inside = gb_workspace_resolve(subject.workspace, path->data, path->length, resolved, &err);
    if (inside ? verdict == EXDEV || verdict == ELOOP
               : verdict == 0 || err.status != GB_WORKSPACE_ESCAPE)
        fail_msg("%s gave %s", path->data, inside ? resolved : err.message);
    if (inside && verdict == 0)
        assert_string_equal(resolved, expected);
    else if (inside && strcmp(resolved, "/workspace") != 0)
        assert_true(gb_starts_with(resolved, "/workspace/") &&
                    is_well_formed(resolved + 1, strlen(resolved + 1)));
    if (strlen(path->data) == path->length) {
        /* Only writes that must fail, so that the copy stays true. */
        gb_status status = use(path->data, !inside);
        assert_int_equal(status == GB_WORKSPACE_ESCAPE, !inside);
    }
}

static void generated_paths_stay_inside_or_are_refused(void **state)
{
    (void)state;
    for (int tree = 0; tree < TREES; tree++) {
        GB_AUTO_FREE char *copy = grow_tree();
        for (int i = 0; i < PATHS_PER_TREE; i++) {
            GB_AUTO_BUFFER path = {0};
            random_path(&path);
            check_path(copy, &path);
        }
        expect_canaries_untouched();
    }
    assert_true(seen.inside > 50 && seen.refused > 50);
}

static void a_link_swapped_during_the_call_leads_nowhere(void **state)
{
    (void)state;
    static const char *const paths[] = {"d/secret", "d/new", "d", "f"};
    act(swapper);
    seen.inside = seen.refused = 0;
    int64_t deadline = gb_now_ms() + 120000;
    for (int i = 0; i < RACES || seen.inside < 20 || seen.refused < 20; i++) {
        assert_true(i < RACES || gb_now_ms() < deadline);
        const char *path = RANDOM_OF(&seed, paths);
        use(path, path[1] && random_below(&seed, 4) == 0);
    }
    act("touch stop; timeout 60 sh -c 'until test -e stopped; do sleep 0.02; done'");
    expect_canaries_untouched();
}

/* A race seldom hits the moment between a look at a name and its use. A plain directory is served
 * by this process, so there the swap can be made right after any chosen look. */
static int looks_before_swap;

ssize_t readlinkat(int fd, const char *restrict path, char *restrict buf, size_t len)
{
    ssize_t length = syscall(SYS_readlinkat, fd, path, buf, len);
    int cause = errno;
    if (looks_before_swap && --looks_before_swap == 0)
        act("mv d aside; ln -s ../tmp/canary d");
    errno = cause;
    return length;
}

static void a_link_swapped_after_any_look_leads_nowhere(void **state)
{
    (void)state;
    int looks = 0;
    do {
        act("rm -rf d aside; " PLANT "mkdir d; printf in >d/secret");
        looks_before_swap = ++looks;
        use("d/secret", true);
        expect_canaries_untouched();
    } while (looks_before_swap == 0);
    looks_before_swap = 0;
    assert_true(looks > 2);
}

/* The control: whatever follows these links without the port does find both canaries. */
static void the_canaries_can_be_found(void **state)
{
    (void)state;
    act(PLANT "ln -s ../tmp/canary x; test $(cat x/secret) = " CANARY);
    GB_AUTO_FREE char *script =
        gb_format("cd %s; ln -s canary x; test $(cat x/secret) = " CANARY, host);
    run_shell(script);
    assert_true(host_canary_was_touched());
}

int main(int argc, char **argv)
{
    subject_choose(argc, argv);
    const char *given = getenv("GLOVEBOX_SEED");
    seed = given ? strtoull(given, NULL, 10) : 1;
    const struct CMUnitTest tests[] = {
        SUBJECT_TEST(generated_paths_stay_inside_or_are_refused),
        SUBJECT_TEST(a_link_swapped_during_the_call_leads_nowhere),
        SUBJECT_TEST(the_canaries_can_be_found),
    };
    const struct CMUnitTest in_process[] = {
        SUBJECT_TEST(a_link_swapped_after_any_look_leads_nowhere),
    };
    int failed = cmocka_run_group_tests(tests, plant_on_the_host, clear_the_host);
    if (strcmp(subject.kind, "directory") == 0)
        failed += cmocka_run_group_tests(in_process, plant_on_the_host, clear_the_host);
    return failed;
}
