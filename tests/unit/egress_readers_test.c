/* The proxy's readers on input that is cut at every byte, and damaged at every byte. */
#include "support/check.h"

#include "egress/body.h"
#include "egress/control.h"
#include "egress/head.h"
#include "egress/hello.h"

#include <string.h>

#define EIGHT "01234567"
#define SIZED(literal) literal, sizeof(literal) - 1

static const char hello[] = "\x16\x03\x01\x00\x47\x01\x00\x00\x43\x03\x03" EIGHT EIGHT EIGHT EIGHT
                            "\x00\x00\x02\x13\x01\x01\x00" /* session, cipher, compression */
                            "\x00\x18\x00\x00\x00\x14\x00\x12\x00" /* extensions, server name */
                            "\x00\x0f"
                            "API.example.com";

/* Feeds one byte at a time, and returns the first verdict. */
static gb_screening feed(gb_screen screen, const char *data, size_t size, gb_buffer *cleared)
{
    GB_AUTO_BUFFER held = {0};
    gb_screening verdict = GB_SCREEN_MORE;
    for (size_t i = 0; i < size && verdict == GB_SCREEN_MORE; i++) {
        gb_buffer_append(&held, data + i, 1);
        verdict = screen.inspect(screen.context, &held, cleared);
    }
    return verdict;
}

static gb_screening feed_hello(const char *expected, const char *data, size_t size)
{
    gb_hello_check check = {.expected = expected};
    return feed((gb_screen){gb_screen_hello, &check}, data, size, NULL);
}

static void a_hello_is_held_until_its_name_is_known(void **state)
{
    (void)state;
    assert_int_equal(feed_hello("api.example.com", hello, sizeof hello - 2), GB_SCREEN_MORE);
    assert_int_equal(feed_hello("api.example.com", SIZED(hello)), GB_SCREEN_OPAQUE);
    assert_int_equal(feed_hello("example.com", SIZED(hello)), GB_SCREEN_REFUSED);
    assert_int_equal(feed_hello("example.com", SIZED("S")), GB_SCREEN_OPAQUE);
    assert_int_equal(feed_hello("example.com", SIZED("\x15\x03\x03\x00\x02")), GB_SCREEN_REFUSED);
}

static void no_damaged_length_hides_a_name(void **state)
{
    (void)state;
    const size_t session = 43, extensions = 50, extension_type = 52;
    for (size_t at = 2; at < sizeof hello - 1; at++) {
        for (int value = 0; value < 256; value++) {
            char damaged[sizeof hello];
            memcpy(damaged, hello, sizeof hello);
            damaged[at] = (char)value;
            bool nameless = (at == extension_type || at == extension_type + 1) && value != 0;
            /* One of the lists before the extensions can grow to swallow them all. */
            bool may_be_nameless = at >= session && at < extensions;
            bool passed = feed_hello("example.org", SIZED(damaged)) == GB_SCREEN_OPAQUE;
            assert_true(passed == nameless || may_be_nameless);
        }
    }
}

static void a_chunked_body_ends_where_it_says(void **state)
{
    (void)state;
    GB_AUTO_BUFFER cleared = {0};
    gb_body_check check = {GB_BODY_CHUNK_SIZE, 0};
    gb_screen screen = {gb_screen_body, &check};
    assert_int_equal(
        feed(screen, SIZED("0A;x=y\r\n0\r\n\r\n56789\r\n0\r\nA: b\r\n\r\nGET"), &cleared),
        GB_SCREEN_END);
    assert_string_equal(cleared.data, "a\r\n0\r\n\r\n56789\r\n0\r\n\r\n");
    static const char *const malformed[] = {"-1\r\n", "0x1\r\n", "1\r\nab\r\n", "1\nab\r\n",
                                            "10000000000000000\r\n"};
    for (size_t i = 0; i < GB_COUNT(malformed); i++) {
        check = (gb_body_check){GB_BODY_CHUNK_SIZE, 0};
        assert_int_equal(feed(screen, malformed[i], strlen(malformed[i]), &cleared),
                         GB_SCREEN_REFUSED);
    }
}

static void a_reply_says_that_the_connection_closes(void **state)
{
    (void)state;
    GB_AUTO_BUFFER cleared = {0};
    assert_int_equal(feed((gb_screen){gb_screen_reply, NULL},
                          SIZED("HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\nconnection: x\nA: b\n\n"),
                          &cleared),
                     GB_SCREEN_OPAQUE);
    assert_string_equal(cleared.data, "HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\r\nA: b\r\n"
                                      "Connection: close\r\n\r\n");
}

static void a_damaged_head_is_refused_or_forwarded_with_one_host(void **state)
{
    (void)state;
    static const char head[] = "GET http://u@a.example.com?q HTTP/1.1\r\nA: bHost: b\r\n\r\n";
    size_t accepted = 0;
    for (size_t i = 0; i < (sizeof head - 1) * 256; i++) {
        GB_AUTO_BUFFER received = {0};
        GB_AUTO_BUFFER forward = {0};
        gb_buffer_append(&received, SIZED(head));
        received.data[i / 256] = (char)(i % 256);
        size_t length = gb_head_length(&received);
        gb_proxy_request request;
        if (!length || !gb_proxy_request_read(received.data, length, &request, &forward))
            continue;
        accepted++;
        assert_null(strstr(strstr(forward.data, "\r\nHost: ") + 2, "\nHost:"));
        assert_null(strstr(forward.data, "\rHost:"));
        assert_int_equal(gb_head_length(&forward), forward.length);
    }
    assert_true(accepted > 1000);
}

static void a_report_must_be_printable_text(void **state)
{
    (void)state;
    gb_proxy_report report = {
        GB_PROXY_DECISION, 1, {.host = "example.com", .reason = "allowlisted"}, {0}};
    assert_true(gb_proxy_report_is_valid(&report, sizeof report));
    assert_false(gb_proxy_report_is_valid(&report, sizeof report - 1));
    report.decision.host[0] = '\n';
    assert_false(gb_proxy_report_is_valid(&report, sizeof report));
    memset(report.decision.host, 'a', sizeof report.decision.host);
    assert_false(gb_proxy_report_is_valid(&report, sizeof report));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hello_is_held_until_its_name_is_known),
        cmocka_unit_test(no_damaged_length_hides_a_name),
        cmocka_unit_test(a_chunked_body_ends_where_it_says),
        cmocka_unit_test(a_reply_says_that_the_connection_closes),
        cmocka_unit_test(a_damaged_head_is_refused_or_forwarded_with_one_host),
        cmocka_unit_test(a_report_must_be_printable_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
