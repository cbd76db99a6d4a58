#include "base/fd.h"
#include "base/text.h"
#include "config/key.h"
#include "config/print.h"
#include "config/tenant.h"
#include "support/check.h"

#include <string.h>
#include <sys/mman.h>

/* Four lines. */
#define LISTS                                                                                      \
    "egress:\n  mode: allowlist\n"                                                                 \
    "  destinations: [{host: '*.example.com', ports: [80, 443]}]\n"                                \
    "  package_destinations: [{host: packages.example.org, ports: 443}]\n"
#define ACME "tenants.overrides.acme:\n"

static const char sample[] = LISTS "auth_mode: token\n"
                                   "tenants:\n"
                                   "  max_runs: 500\n"
                                   "  overrides:\n"
                                   "    acme:\n"
                                   "      ceilings: {memory_bytes: 1GiB}\n"
                                   "      limits: {pids_max: 64}\n"
                                   "      max_sandboxes: 4\n"
                                   "      artifact_bytes: 1MiB\n"
                                   "      images: [data, tools]\n"
                                   "      policy: {package_install: allow}\n"
                                   "      destinations: [{host: docs.example.com, ports: 443}]\n"
                                   "    closed: {package_destinations: [], run_burst: 7}\n";

static bool load(const char *text, const char *setting, gb_config **config, gb_error *err)
{
    GB_AUTO_CLOSE int file = memfd_create("configuration", MFD_CLOEXEC);
    GB_AUTO_FREE char *path = gb_format("/proc/self/fd/%d", file);
    assert_true(gb_write_all(file, text, strlen(text)));
    return gb_config_load(path, (const char *const[]){setting, NULL}, config, err);
}

/* The configuration is gone before the settings are read. */
static gb_tenant_settings settings_of(const char *text, const char *setting, const char *tenant)
{
    GB_AUTO(gb_config) *config = NULL;
    ASSERT_OK(load(text, setting, &config, &err));
    GB_AUTO_TENANT_SETTINGS settings = gb_tenant_settings_of(config, tenant);
    gb_tenant_quotas quotas = gb_tenant_quotas_of(config, tenant);
    assert_memory_equal(&quotas, &settings.quotas, sizeof quotas);
    return gb_tenant_settings_copy(&settings);
}

static void an_override_lies_over_the_operators_settings(void **state)
{
    (void)state;
    GB_AUTO_TENANT_SETTINGS acme = settings_of(sample, NULL, "acme");
    const gb_tenant_quotas quotas = {4,   256,   500,    5000,       20000,
                                     200, 10000, GB_MIB, 8 * GB_GIB, 10 * GB_GIB};
    const gb_limits limits = {2000, GB_GIB, 64, 4 * GB_GIB, 100000, 300};
    assert_memory_equal(&acme.quotas, &quotas, sizeof quotas);
    assert_memory_equal(&acme.limits, &limits, sizeof limits);
    assert_int_equal(acme.ceilings.memory_bytes, GB_GIB);
    assert_int_equal(acme.ceilings.pids_max, 4096);
    assert_string_equal(acme.image, "data");
    assert_true(gb_tenant_may_use_image(&acme, "tools"));
    assert_false(gb_tenant_may_use_image(&acme, "base"));
    assert_int_equal(acme.egress.package_install, GB_PERMISSION_ALLOW);
    assert_int_equal(acme.egress.sandbox_network, GB_PERMISSION_ASK);
    assert_int_equal(acme.egress.policy.destinations.count, 1);
    assert_string_equal(acme.egress.policy.destinations.items[0].host, "docs.example.com");
    assert_int_equal(acme.egress.policy.package_destinations.count, 1);

    GB_AUTO_TENANT_SETTINGS closed = settings_of(sample, NULL, "closed");
    assert_int_equal(closed.egress.policy.package_destinations.count, 0);
    assert_int_equal(closed.egress.policy.destinations.count, 2);
    assert_int_equal(closed.quotas.run_burst, 7);
}

static void another_tenant_gets_the_operators_settings(void **state)
{
    (void)state;
    GB_AUTO_TENANT_SETTINGS other = settings_of(sample, NULL, "acme2");
    assert_int_equal(other.quotas.max_sandboxes, 32);
    assert_int_equal(other.quotas.artifact_bytes, 50 * GB_GIB);
    assert_int_equal(other.limits.memory_bytes, 2 * GB_GIB);
    assert_string_equal(other.image, "base");
    assert_true(gb_tenant_may_use_image(&other, "tools"));
    assert_int_equal(other.egress.package_install, GB_PERMISSION_DENY);
    assert_int_equal(other.egress.policy.mode, GB_EGRESS_ALLOWLIST);
    assert_int_equal(other.egress.policy.destinations.count, 2);
}

static void every_way_of_writing_an_override_means_the_same(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"tenants: {overrides: {acme: {max_runs: 3, limits: {pids_max: 9}}}}", NULL},
        {"tenants.overrides.acme.max_runs: 3\ntenants.overrides.acme.limits.pids_max: 9", NULL},
        {"tenants.overrides: {acme.max_runs: 3, acme: {limits.pids_max: 9}, other: }", NULL},
        {ACME "  max_runs: 1\n  limits.pids_max: 9", "tenants.overrides.acme.max_runs=3"},
    };
    for (size_t i = 0; i < GB_COUNT(cases); i++) {
        GB_AUTO_TENANT_SETTINGS acme = settings_of(cases[i][0], cases[i][1], "acme");
        assert_int_equal(acme.quotas.max_runs, 3);
        assert_int_equal(acme.limits.pids_max, 9);
    }
}

static void mistakes_are_named_with_their_line(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {ACME "  ceilings.memory_bytes: 17GiB",
         ":2: tenants.overrides.acme.ceilings.memory_bytes is 17 GiB, above the 16 GiB of "
         "sandbox.ceilings.memory_bytes"},
        {ACME "  limits.cpu_millicores: 9000", "8000 of sandbox.ceilings.cpu_millicores"},
        {ACME "  ceilings.pids_max: 8\n  limits.pids_max: 9",
         ":3: tenants.overrides.acme.limits.pids_max is 9, above the 8 of "
         "tenants.overrides.acme.ceilings.pids_max"},
        {ACME "  limits.memory_bytes: 512", "must be at least 64 MiB"},
        {ACME "  max_sandboxes: 65", "above the 64 of sandbox.max_sandboxes"},
        {ACME "  max_runs: 0", ":2: tenants.overrides.acme.max_runs is \"0\""},
        {ACME "  max_run: 1", "did you mean tenants.overrides.acme.max_runs?"},
        {ACME "  policy.sandbox_network: maybe", "one of: deny, ask, allow"},
        {ACME "  images:\n  - base\n  - Data", ":4: \"Data\" cannot name an image"},
        {ACME "  images: []", ":2: tenants.overrides.acme.images is empty"},
        {ACME "  images:", ":2: tenants.overrides.acme.images has no value"},
        {ACME "  destinations:\n  # - {host: example.com, ports: 443}", "write [] for none"},
        {LISTS ACME "  destinations:\n  - {host: a.example.com, ports: 80}\n"
                    "  - {host: a.example.com, ports: [443, 22]}",
         ":8: a.example.com:22 is not in egress.destinations"},
        {LISTS ACME "  destinations: [{host: packages.example.org, ports: 443}]", "is not in"},
        {LISTS ACME "  package_destinations: [{host: '*.example.org', ports: 443}]",
         ":6: *.example.org:443 is not in egress.package_destinations"},
        {ACME "  max_runs: 1\ntenants.overrides.acme.max_runs: 2", "twice, first on line 2"},
        {"tenants.overrides:\n  Acme: {}", ":2: \"Acme\" in tenants.overrides cannot name"},
        {"tenants.overrides:\n- acme: {}", "with no dash in front"},
        {"tenants.overrides: {max_runs: 5}", "tenants.overrides.max_runs is a section"},
    };
    for (size_t i = 0; i < GB_COUNT(cases); i++) {
        GB_AUTO(gb_config) *config = NULL;
        ASSERT_FAILS(load(cases[i][0], NULL, &config, &err), GB_CONFIGURATION, cases[i][1]);
    }
}

static void the_number_of_overrides_is_bounded(void **state)
{
    (void)state;
    GB_AUTO_BUFFER text = {0};
    gb_buffer_append_text(&text, "tenants.overrides:\n");
    for (int i = 0; i < 1000; i++)
        gb_buffer_printf(&text, "  t%d: {max_runs: %d}\n", i, i + 1);
    GB_AUTO_TENANT_SETTINGS last = settings_of(text.data, NULL, "t999");
    assert_int_equal(last.quotas.max_runs, 1000);
    GB_AUTO(gb_config) *config = NULL;
    ASSERT_FAILS(load(text.data, "tenants.overrides.more={}", &config, &err), GB_CONFIGURATION,
                 "at most 1000 tenants");
}

static void print(const char *text, gb_buffer *printed)
{
    GB_AUTO(gb_config) *config = NULL;
    ASSERT_OK(load(text, NULL, &config, &err));
    gb_config_print(config, printed);
}

static void printed_overrides_are_those_in_effect_and_can_be_read_back(void **state)
{
    (void)state;
    GB_AUTO_BUFFER first = {0};
    GB_AUTO_BUFFER second = {0};
    print(sample, &first);
    assert_non_null(strstr(first.data,
                           "\ntenants.overrides.acme: {\"limits\": {\"cpu_millicores\": "
                           "2000, \"memory_bytes\": 1073741824, \"pids_max\": 64"));
    print(first.data, &second);
    assert_string_equal(first.data, second.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_override_lies_over_the_operators_settings),
        cmocka_unit_test(another_tenant_gets_the_operators_settings),
        cmocka_unit_test(every_way_of_writing_an_override_means_the_same),
        cmocka_unit_test(mistakes_are_named_with_their_line),
        cmocka_unit_test(the_number_of_overrides_is_bounded),
        cmocka_unit_test(printed_overrides_are_those_in_effect_and_can_be_read_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
