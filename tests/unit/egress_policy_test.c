/* The matcher and the denylist against oracles that share no code or method with them. Nothing here
 * opens a socket or looks up a name. */
#include "support/check.h"

#include "base/buffer.h"
#include "egress/decide.h"
#include "egress/policy.h"

#include <arpa/inet.h>
#include <regex.h>
#include <stdio.h>
#include <string.h>

typedef unsigned __int128 wide;

#define PICK(seed, choices) (choices)[below(seed, GB_COUNT(choices))]
#define LIST(...)                                                                                  \
    ((gb_destination_list){(gb_destination[]){__VA_ARGS__},                                        \
                           sizeof((gb_destination[]){__VA_ARGS__}) / sizeof(gb_destination)})

static size_t below(unsigned short seed[3], size_t bound)
{
    return (size_t)nrand48(seed) % bound;
}

static gb_reason match(gb_destination_list list, const char *host, uint16_t port)
{
    gb_egress_decision decision;
    return gb_rule_match(&(gb_rule){.allowed = list}, host, strlen(host), port, &decision);
}

static void append_labels(gb_buffer *name, unsigned short seed[3], size_t count, bool odd)
{
    static const char *const plain[] = {"a", "A", "ba", "a-b"};
    static const char *const odder[] = {"", "*", "-a", "a-", "a b", "a@", "\xc3\xa9", "7", "_"};
    for (size_t i = 0; i < count; i++)
        gb_buffer_printf(name, "%s%s", i ? "." : "",
                         odd && below(seed, 8) == 0 ? PICK(seed, odder) : PICK(seed, plain));
    gb_buffer_append_text(name, below(seed, 4) ? "" : ".");
}

static void compile_oracle(const char *pattern, regex_t *oracle)
{
    GB_AUTO_BUFFER expression = {0};
    gb_buffer_append_text(&expression, "^");
    for (const char *c = pattern; *c; c++)
        if (*c == '*')
            gb_buffer_append_text(&expression, "[a-z0-9_]([a-z0-9_-]*[a-z0-9_])?");
        else if (*c != '.' || c[1])
            gb_buffer_printf(&expression, "[%c]", *c);
    gb_buffer_append_text(&expression, "[.]?$");
    assert_int_equal(regcomp(oracle, expression.data, REG_EXTENDED | REG_ICASE | REG_NOSUB), 0);
}

static void the_matcher_agrees_with_regular_expressions(void **state)
{
    (void)state;
    unsigned short seed[3] = {1, 2, 3};
    size_t matches = 0;
    for (int round = 0; round < 300; round++) {
        GB_AUTO_BUFFER pattern = {0};
        gb_buffer_append_text(&pattern, below(seed, 2) ? "*." : "");
        append_labels(&pattern, seed, 1 + below(seed, 2), false);
        gb_destination entry = {.port = 443};
        GB_SET_STRING(entry.host, pattern.data);
        regex_t oracle;
        compile_oracle(pattern.data, &oracle);
        for (int i = 0; i < 300; i++) {
            GB_AUTO_BUFFER host = {0};
            append_labels(&host, seed, 1 + below(seed, 4), true);
            GB_AUTO_FREE char *asked = gb_buffer_take(&host);
            uint16_t port = below(seed, 4) ? 443 : (uint16_t)below(seed, 3);
            bool expected = port == 443 && regexec(&oracle, asked, 0, NULL, 0) == 0;
            if ((match(LIST(entry), asked, port) == GB_REASON_ALLOWED) != expected)
                fail_msg("%s against %s:%u should be %d", entry.host, asked, port, expected);
            matches += expected;
        }
        regfree(&oracle);
    }
    assert_in_range(matches, 1000, 80000);
}

static void whatever_libc_reads_as_an_address_is_one(void **state)
{
    (void)state;
    static const char *const parts[] = {"0", "127", "0177", "0x7f", "0XA", "65535", "2130706433"};
    unsigned short seed[3] = {4, 5, 6};
    size_t addresses = 0;
    for (int i = 0; i < 5000; i++) {
        GB_AUTO_BUFFER host = {0};
        for (size_t left = 1 + below(seed, 4); left > 0; left--)
            gb_buffer_printf(&host, "%s%s", PICK(seed, parts), left > 1 ? "." : "");
        if (!host.data || !inet_aton(host.data, &(struct in_addr){0}))
            continue;
        addresses++;
        gb_destination entry = {.port = 80};
        GB_SET_STRING(entry.host, host.data);
        assert_int_equal(match(LIST(entry), host.data, 80), GB_REASON_IP_LITERAL);
    }
    assert_true(addresses > 1000);
}

/* First and last address of each range. */
static const char *const denied[][2] = {
    {"0.0.0.0", "0.255.255.255"},
    {"10.0.0.0", "10.255.255.255"},
    {"100.64.0.0", "100.127.255.255"},
    {"127.0.0.0", "127.255.255.255"},
    {"169.254.0.0", "169.254.255.255"},
    {"172.16.0.0", "172.31.255.255"},
    {"192.0.0.0", "192.0.0.255"},
    {"192.168.0.0", "192.168.255.255"},
    {"198.18.0.0", "198.19.255.255"},
    {"224.0.0.0", "255.255.255.255"},
    {"::", "::ffff:ffff"},
    {"64:ff9b:1::", "64:ff9b:1:ffff:ffff:ffff:ffff:ffff"},
    {"fc00::", "fdff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"},
    {"fe80::", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"},
};

/* An IPv4 address is numbered as its mapped form. */
static wide number_of(const char *text)
{
    GB_AUTO_FREE char *full = gb_format("%s%s", strchr(text, ':') ? "" : "::ffff:", text);
    uint8_t bytes[16];
    assert_int_equal(inet_pton(AF_INET6, full, bytes), 1);
    wide number = 0;
    for (size_t i = 0; i < sizeof bytes; i++)
        number = number << 8 | bytes[i];
    return number;
}

static bool oracle_allows(wide address)
{
    if (address >> 32 == number_of("64:ff9b::") >> 32)
        address = number_of("0.0.0.0") | (uint32_t)address;
    else if (address >> 112 == 0x2002)
        address = number_of("0.0.0.0") | (uint32_t)(address >> 80);
    for (size_t i = 0; i < GB_COUNT(denied); i++)
        if (address >= number_of(denied[i][0]) && address <= number_of(denied[i][1]))
            return false;
    return true;
}

static void compare_with_oracle(wide address)
{
    uint8_t bytes[16];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)(address >> (120 - 8 * i));
    char text[INET6_ADDRSTRLEN];
    inet_ntop(AF_INET6, bytes, text, sizeof text);
    bool expected = oracle_allows(address), mapped = address >> 32 == 0xffff;
    if (gb_egress_address_allowed(text) != expected ||
        (mapped && gb_egress_address_allowed(text + strlen("::ffff:")) != expected))
        fail_msg("%s should be %s", text, expected ? "allowed" : "denied");
}

static void compare_in_every_form(wide address)
{
    compare_with_oracle(address);
    compare_with_oracle(number_of("64:ff9b::") | (uint32_t)address);
    compare_with_oracle(number_of("2002::1") | (wide)(uint32_t)address << 80);
}

static void the_denylist_agrees_with_ranges_of_numbers(void **state)
{
    (void)state;
    unsigned short seed[3] = {7, 8, 9};
    for (size_t i = 0; i < 2 * GB_COUNT(denied); i++) {
        wide edge = number_of(denied[i / 2][i % 2]);
        for (unsigned step = 0; step < 3; step++)
            compare_in_every_form(edge - 1 + step);
        for (int bit = 0; bit < 128; bit++)
            compare_in_every_form(edge ^ (wide)1 << bit);
    }
    for (int i = 0; i < 3000; i++) {
        wide random = 0;
        for (int part = 0; part < 4; part++)
            random = random << 32 | (uint32_t)jrand48(seed);
        compare_with_oracle(random);
        compare_in_every_form(number_of("0.0.0.0") | (uint32_t)random);
    }
}

static void the_metadata_address_is_denied_in_every_form(void **state)
{
    (void)state;
    static const char *const forms[] = {"169.254.169.254", "::ffff:169.254.169.254",
                                        "64:ff9b::169.254.169.254", "2002:a9fe:a9fe::"};
    for (size_t i = 0; i < GB_COUNT(forms); i++) {
        assert_false(gb_egress_address_allowed(forms[i]));
        assert_int_equal(match(LIST({"*.example.com", 80}), forms[i], 80), GB_REASON_IP_LITERAL);
    }
    assert_true(gb_egress_address_allowed("203.0.113.10"));
    assert_true(gb_egress_address_allowed("2001:db8::10"));
    assert_false(gb_egress_address_allowed("example.com"));
}

static void a_grant_opens_only_its_own_list(void **state)
{
    (void)state;
    gb_egress_policy policy = {GB_EGRESS_ALLOWLIST, LIST({"api.example.com", 443}),
                               LIST({"packages.example.org", 443}, {"api.example.com", 443})};
    GB_AUTO_POLICY copy = gb_egress_policy_copy(&policy);
    static const size_t opened[] = {0, 1, 2, 2};
    for (unsigned grant = 0; grant < GB_COUNT(opened); grant++) {
        GB_AUTO_DESTINATIONS granted = gb_egress_granted(&copy, grant);
        assert_int_equal(granted.count, opened[grant]);
    }
    policy.mode = GB_EGRESS_DENY;
    assert_int_equal(gb_egress_granted(&policy, GB_GRANT_NETWORK | GB_GRANT_PACKAGES).count, 0);
}

static void a_spec_may_narrow_the_configuration_but_not_widen_it(void **state)
{
    (void)state;
    gb_egress_policy allowed = {GB_EGRESS_ALLOWLIST,
                                LIST({"*.example.com", 443}, {"a.example.org", 80}),
                                LIST({"packages.example.org", 443})};
    gb_egress_policy asked = {
        GB_EGRESS_ALLOWLIST, .destinations = LIST({"A.example.com.", 443}, {"*.example.com", 443})};
    ASSERT_OK(gb_egress_policy_within(&asked, &allowed, &err));
    ASSERT_OK(gb_egress_policy_within(&(gb_egress_policy){0}, &allowed, &err));
    static const gb_destination wider[] = {
        {"a.example.com", 80}, {"*.example.org", 80}, {"*.a.example.com", 443},
        {"a.example.com", 0},  {"10.0.0.7", 443},     {"packages.example.org", 443},
    };
    for (size_t i = 0; i < GB_COUNT(wider); i++) {
        gb_egress_policy wide_spec = {GB_EGRESS_ALLOWLIST, .destinations = {&wider[i], 1}};
        ASSERT_FAILS(gb_egress_policy_within(&wide_spec, &allowed, &err), GB_EXECUTION_REJECTED,
                     wider[i].host);
    }
    allowed.mode = GB_EGRESS_DENY;
    ASSERT_FAILS(gb_egress_policy_within(&asked, &allowed, &err), GB_EXECUTION_REJECTED,
                 "a.example.com:443");
    asked.destinations.count = GB_DESTINATIONS_MAX + 1;
    ASSERT_FAILS(gb_egress_policy_within(&asked, &allowed, &err), GB_EXECUTION_REJECTED, "256");
}

static void a_destination_is_read_or_the_right_form_is_shown(void **state)
{
    (void)state;
    gb_destination read;
    ASSERT_OK(gb_destination_parse("*.Example.com.:8080", &read, &err));
    assert_string_equal(read.host, "*.example.com");
    assert_int_equal(read.port, 8080);
    static const char *const cases[][2] = {
        {"", "needs a port"},
        {"example.com", "needs a port"},
        {"example.com:65536", "needs a port"},
        {"https://example.com:443", "is a URL"},
        {"[2001:db8::1]:443", "IP address"},
        {"a.*.example.com:443", "wildcard"},
        {"*example.com:443", "wildcard"},
        {"*:443", "wildcard"},
        {"b\xc3\xbc.example.com:443", "xn--"},
        {":443", "not a host name"},
    };
    for (size_t i = 0; i < GB_COUNT(cases); i++)
        ASSERT_FAILS(gb_destination_parse(cases[i][0], &read, &err), GB_CONFIGURATION, cases[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_matcher_agrees_with_regular_expressions),
        cmocka_unit_test(whatever_libc_reads_as_an_address_is_one),
        cmocka_unit_test(the_denylist_agrees_with_ranges_of_numbers),
        cmocka_unit_test(the_metadata_address_is_denied_in_every_form),
        cmocka_unit_test(a_grant_opens_only_its_own_list),
        cmocka_unit_test(a_spec_may_narrow_the_configuration_but_not_widen_it),
        cmocka_unit_test(a_destination_is_read_or_the_right_form_is_shown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
