#include "support/check.h"

#include "base/fd.h"
#include "config/daemon.h"
#include "config/key.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_NAME "etc/glovebox.yaml"
#define OVERRIDES(...) ((const char *const[]){__VA_ARGS__, NULL})

static int enter_scratch(void **state)
{
    char *path = *state = gb_copy_string("/tmp/glovebox-test-XXXXXX");
    return mkdtemp(path) && chdir(path) == 0 ? mkdir("etc", 0700) : -1;
}

static int leave_scratch(void **state)
{
    GB_AUTO_FREE char *path = *state;
    remove(FILE_NAME);
    remove("etc");
    return remove(path);
}

static bool load(const char *text, const char *const *overrides, gb_config **config, gb_error *err)
{
    assert_true(gb_write_file(AT_FDCWD, FILE_NAME, text, 0600));
    return gb_config_load(FILE_NAME, overrides, config, err);
}

static void an_empty_file_gives_the_defaults(void **state)
{
    (void)state;
    static const char *const texts[] = {"", "# nothing\n", "---\n", "{}", "sandbox:\n  limits:\n"};
    static const gb_limits limits = {2000, 2 * GB_GIB, 512, 4 * GB_GIB, 100000, 300};
    static const gb_limits ceilings = {8000, 16 * GB_GIB, 4096, 64 * GB_GIB, 1000000, 1800};
    for (size_t i = 0; i < GB_COUNT(texts); i++) {
        GB_AUTO(gb_config) *config = NULL;
        ASSERT_OK(load(texts[i], NULL, &config, &err));
        assert_memory_equal(&config->sandbox.limits, &limits, sizeof limits);
        assert_memory_equal(&config->sandbox.ceilings, &ceilings, sizeof ceilings);
        assert_int_equal(config->sandbox.mechanism, GB_MECHANISM_GVISOR);
        assert_int_equal(config->service.worker_uid, 1879048192);
        assert_string_equal(config->service.state_dir, "/var/lib/glovebox");
        assert_null(config->sandbox.environment_passthrough_file);
    }
}

static void every_way_of_writing_it_means_the_same(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "sandbox:\n  mechanism: fake\n  pool: 10\n  limits:\n    memory_bytes: 1GiB\n",
        "\ufeffsandbox:\r\n  mechanism: fake\r\n  pool: 10\r\n  limits: {memory_bytes: 1G}\r\n",
        "sandbox:\t# tabs\r  mechanism:\tfake\t\r  pool: \"10\"\r  limits.memory_bytes: 1 gb",
        "sandbox.mechanism: Fake\nsandbox.pool: '10'\nsandbox: {limits.memory_bytes: 1 GB}",
        "---\nsandbox: {mechanism: FAKE, pool: 1_0, limits: {memory_bytes: 1024 mib}}\n---\n",
        "{\"sandbox\":{\"mechanism\":\"fake\",\"pool\":10,\"limits.memory_bytes\":1073741824}}",
    };
    for (size_t i = 0; i < GB_COUNT(texts); i++) {
        GB_AUTO(gb_config) *config = NULL;
        ASSERT_OK(load(texts[i], NULL, &config, &err));
        assert_int_equal(config->sandbox.mechanism, GB_MECHANISM_FAKE);
        assert_int_equal(config->sandbox.pool, 10);
        assert_int_equal(config->sandbox.limits.memory_bytes, GB_GIB);
    }
}

static void mistakes_are_named_with_their_line(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"\nsandbx:\n  pool: 1", FILE_NAME ":2: unknown key sandbx: did you mean sandbox?"},
        {"sandbox:\n  pol: 1", ":2: unknown key sandbox.pol: did you mean sandbox.pool?"},
        {"sandbox:\n  pids_max: 1", "did you mean sandbox.limits.pids_max?"},
        {"sandbox.ceilings.memory: 1G", "did you mean sandbox.ceilings.memory_bytes?"},
        {"sandbox: {state_dir: /a}", "did you mean state_dir?"},
        {"State-Dir: /a", "did you mean state_dir?"},
        {"zebra: 1", "unknown key zebra: remove it"},
        {"\"a\\e[2J\": 1", "unknown key a\\x1b[2J"},
        {"sandbox:\n\tpool: 1", ":2: YAML does not allow a tab"},
        {"sandbox:\n\u00a0\u00a0pool: 1", ":2: there is a no-break space"},
        {"state_dir: /a\u200b", ":1: there is an invisible character"},
        {"auth_mode: dev\n\ufeffstate_dir: /a", ":2: there is an invisible character"},
        {"state_dir: \u201c/a\u201d", "curly quotes"},
        {"\n# caf\xe9\n", ":2: incomplete UTF-8"},
        {"sandbox:\n  pool:1", "with a space after the colon"},
        {"sandbox:\n  - pool: 1", "sandbox is a section"},
        {"```yaml\nauth_mode: dev\n```", ":1: not valid YAML: remove the Markdown"},
        {"sandbox: {pool: 1\n", "not valid YAML"},
        {"sandbox: {}\nsandbox: {}", ":2: sandbox appears twice, first on line 1"},
        {"sandbox.pool: 1\nsandbox: {pool: 2}", ":2: sandbox.pool appears twice"},
        {"a: &x 1\nb: *x", ":2: aliases"},
        {"state_dir: !env A", "tags"},
        {"auth_mode: dev\n---\nauth_mode: token", ":3: a second YAML document"},
        {"a: [[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]]", "nested more than 16"},
        {"state_dir: \"/a\\0b\"", "NUL"},
        {"state_dir: ~/a", "not expanded"},
        {"state_dir: ''", "state_dir is empty"},
        {"state_dir: [a]", "one value, not a list"},
        {"auth_mode: none", "one of: dev, token"},
        {"sandbox.pool: -1", "a whole number"},
        {"sandbox.pool: 18446744073709551617", "at most 256"},
        {"sandbox.start_budget_seconds: 0", "at least 1"},
        {"sandbox.limits.memory_bytes: 512", "is 512 bytes, and must be between 64 MiB and"},
        {"sandbox.ceilings.pids_max: 4097", "between 1 and 4096"},
        {"\nsandbox.limits.memory_bytes: 17G", ":2: sandbox.limits.memory_bytes is 17 GiB, above"},
        {"worker_user: root", "is root"},
        {"worker_user: 0", "is root"},
        {"worker_user: 4294967296", "no such user"},
        {"worker_user: no-such-account", "no such user"},
        {"worker_user: 1879113729", "among the 1048576 ids"},
    };
    for (size_t i = 0; i < GB_COUNT(cases); i++) {
        gb_config *config = NULL;
        ASSERT_FAILS(load(cases[i][0], NULL, &config, &err), GB_CONFIGURATION, cases[i][1]);
        assert_null(config);
    }
}

static void a_lower_ceiling_lowers_only_the_default(void **state)
{
    (void)state;
    const char *text = "sandbox.ceilings.pids_max: 100";
    GB_AUTO(gb_config) *config = NULL;
    ASSERT_FAILS(load(text, OVERRIDES("sandbox.limits.pids_max=512"), &config, &err),
                 GB_CONFIGURATION, "above its ceiling");
    ASSERT_OK(load(text, NULL, &config, &err));
    assert_int_equal(config->sandbox.limits.pids_max, 100);
}

static void overrides_win_and_paths_start_where_they_were_written(void **state)
{
    const char *text = "state_dir: a\nsandbox: {image_dir: b, pool: 7}";
    GB_AUTO(gb_config) *config = NULL;
    ASSERT_FAILS(load(text, OVERRIDES("sandbox.pol=1"), &config, &err), GB_CONFIGURATION,
                 "did you mean sandbox.pool?");
    ASSERT_OK(load(text, OVERRIDES("state_dir=c", "sandbox.pool=0"), &config, &err));
    GB_AUTO_FREE char *beside_file = gb_format("%s/etc/b", (char *)*state);
    GB_AUTO_FREE char *here = gb_format("%s/c", (char *)*state);
    assert_string_equal(config->sandbox.image_dir, beside_file);
    assert_string_equal(config->service.state_dir, here);
    assert_int_equal(config->sandbox.pool, 0);
    assert_int_equal(gb_config_line(config, "sandbox.image_dir"), 2);
    assert_int_equal(gb_config_line(config, "sandbox.pool"), 0);
}

static void a_mapping_is_read_by_its_own_table(void **state)
{
    (void)state;
    struct entry {
        bool enabled;
        gb_strings hosts;
    } entry = {0};
    static const gb_key keys[] = {
        {"enabled", GB_KEY_BOOL, .offset = offsetof(struct entry, enabled)},
        {"hosts", GB_KEY_STRINGS, offsetof(struct entry, hosts), .initial = "[a, b]"},
    };
    char name[] = "enabled", value[] = "Yes";
    gb_node child = {GB_NODE_SCALAR, .key = name, .text = value};
    gb_node mapping = {GB_NODE_MAPPING, .children = &child, .count = 1};
    ASSERT_OK(gb_config_read_mapping(&(gb_config){0}, &mapping, keys, 2, &entry, &err));
    assert_true(entry.enabled);
    assert_int_equal(entry.hosts.count, 2);
    gb_config_release_fields(keys, 2, &entry);
}

static void sizes_are_read_and_written(void **state)
{
    (void)state;
    static const char *const good[][2] = {
        {"0", "0 bytes"}, {"1 B", "1 byte"},     {"2k", "2 KiB"},      {"512 MiB", "512 MiB"},
        {"2Gi", "2 GiB"}, {"1.5 gb", "1.5 GiB"}, {"3145728", "3 MiB"}, {"2048T", "2048 TiB"},
    };
    static const char *const bad[] = {"",      "G",    "-1",  "1.5",     "1,5G",
                                      "2GiBs", "0x10", "1e3", "9999999T"};
    uint64_t bytes = 0;
    for (size_t i = 0; i < GB_COUNT(good); i++) {
        ASSERT_OK(gb_parse_size(good[i][0], &bytes, &err));
        GB_AUTO_FREE char *text = gb_format_size(bytes);
        assert_string_equal(text, good[i][1]);
    }
    for (size_t i = 0; i < GB_COUNT(bad); i++)
        ASSERT_FAILS(gb_parse_size(bad[i], &bytes, &err), GB_CONFIGURATION, "size");
}

static void start_daemon(gb_daemon *daemon, int ready)
{
    GB_AUTO_FREE char *number = gb_format("%d", ready);
    const char *argv[] = {"daemon",          "--config",   "/dev/null", "--set",
                          "state_dir=state", "--ready-fd", number};
    ASSERT_OK(gb_daemon_start(GB_COUNT(argv), (char **)argv, daemon, &err));
}

static void one_daemon_at_a_time_claims_its_directory(void **state)
{
    (void)state;
    int ready[2];
    assert_int_equal(pipe2(ready, O_CLOEXEC), 0);
    GB_AUTO_CLOSE int reader = ready[0], directory = -1;
    gb_daemon first, second;
    start_daemon(&first, dup(ready[1]));
    start_daemon(&second, ready[1]);

    ASSERT_OK(gb_daemon_claim(&first, "d", 1234, 1234, 0700, &directory, &err));
    struct stat status = {0};
    assert_true(stat("state", &status) == 0 && (status.st_mode & ALLPERMS) == 0711);
    assert_true(fstat(directory, &status) == 0 && status.st_uid == 1234);
    gb_close(&directory);
    ASSERT_FAILS(gb_daemon_claim(&second, "d", 1234, 1234, 0700, &directory, &err),
                 GB_CONFIGURATION, "already using");
    gb_daemon_ready(&first);
    assert_int_equal(read(reader, ready, sizeof ready), 1);
    raise(SIGHUP);
    assert_int_equal(gb_daemon_next_signal(&first), SIGHUP);
    gb_daemon_release(&first);

    ASSERT_FAILS(gb_daemon_claim(&second, "d", 99, 99, 0700, &directory, &err), GB_CONFIGURATION,
                 "chown -R 99:99");
    ASSERT_OK(gb_daemon_claim(&second, "d", 1234, 1234, 0700, &directory, &err));
    assert_int_equal(chmod("state", 0777), 0);
    ASSERT_FAILS(gb_daemon_claim(&second, "e", 0, 0, 0700, &directory, &err), GB_CONFIGURATION,
                 "only root may write");
    gb_daemon_release(&second);
    assert_true(rmdir("state/d") == 0 && rmdir("state") == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_file_gives_the_defaults),
        cmocka_unit_test(every_way_of_writing_it_means_the_same),
        cmocka_unit_test(mistakes_are_named_with_their_line),
        cmocka_unit_test(a_lower_ceiling_lowers_only_the_default),
        cmocka_unit_test(overrides_win_and_paths_start_where_they_were_written),
        cmocka_unit_test(a_mapping_is_read_by_its_own_table),
        cmocka_unit_test(sizes_are_read_and_written),
        cmocka_unit_test(one_daemon_at_a_time_claims_its_directory),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
