#include "support/check.h"

#include "base/error.h"
#include "base/id.h"
#include "base/json.h"
#include "base/text.h"

#include <string.h>

static void buffer_keeps_order_across_consuming_and_growing(void **state)
{
    (void)state;
    GB_AUTO_BUFFER buffer = {0};
    int next_out = 0;
    for (int i = 0; i < 10000; i++) {
        gb_buffer_printf(&buffer, "%05d", i);
        if (i % 3) {
            GB_AUTO_FREE char *expected = gb_format("%05d", next_out++);
            assert_memory_equal(buffer.data, expected, 5);
            gb_buffer_consume(&buffer, 5);
        }
    }
    GB_AUTO_FREE char *rest = gb_buffer_take(&buffer);
    assert_int_equal(strlen(rest), (10000 - next_out) * 5);
    assert_true(gb_ends_with(rest, "09999"));
}

static void bad_utf8_is_replaced(void **state)
{
    (void)state;
    const char input[] = "\xe2\x82\xac\xff\xed\xa0\x80z\xe2\x82";
    GB_AUTO_BUFFER text = {0};
    gb_append_utf8(&text, input, strlen(input));
    assert_string_equal(text.data, "€\ufffd\ufffd\ufffd\ufffdz\ufffd\ufffd");
    assert_int_equal(gb_utf8_floor("a€b", 5, 3), 1);
}

static void names_escape_reversibly(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"a\\b 報告", "a\\b 報告"}, {"\xff.txt", "\\xff.txt"}, {"\\xff", "\\x5cxff"},
        {"\\x41", "\\x41"},         {"\\\xfe", "\\\\xfe"},     {"\\x5c", "\\x5cx5c"},
    };
    for (size_t i = 0; i < GB_COUNT(cases); i++) {
        GB_AUTO_FREE char *escaped = gb_escape_name(cases[i][0]);
        GB_AUTO_FREE char *back = gb_unescape_name(escaped);
        assert_string_equal(escaped, cases[i][1]);
        assert_string_equal(back, cases[i][0]);
    }
}

static void base64_round_trips_and_refuses_damage(void **state)
{
    (void)state;
    const char bytes[] = "\x00\xff\x10\x80zq\xfb";
    for (size_t size = 0; size < sizeof bytes; size++) {
        GB_AUTO_BUFFER text = {0};
        GB_AUTO_BUFFER back = {0};
        gb_append_base64(&text, bytes, size);
        assert_true(gb_decode_base64(text.data, text.length, &back));
        assert_int_equal(back.length, size);
        assert_memory_equal(back.data, bytes, size);
    }
    static const char *const damaged[] = {"A", "QQ=A", "Q-Q=", "QQ===", "QUJD="};
    for (size_t i = 0; i < GB_COUNT(damaged); i++) {
        GB_AUTO_BUFFER data = {0};
        assert_false(gb_decode_base64(damaged[i], strlen(damaged[i]), &data));
    }
}

static void json_is_bounded_and_strict(void **state)
{
    (void)state;
    char deep[100];
    memset(deep, '[', sizeof deep);
    json_t *object;
    ASSERT_FAILS(gb_json_parse(deep, sizeof deep, &object, &err), GB_BAD_REQUEST, "nested");
    const char *twice = "{\"a\":1,\"a\":2}";
    ASSERT_FAILS(gb_json_parse(twice, strlen(twice), &object, &err), GB_BAD_REQUEST, "duplicate");
    ASSERT_FAILS(gb_json_parse("[]", 2, &object, &err), GB_BAD_REQUEST, "object");
}

static void sized_structs_grow_but_hide_nothing(void **state)
{
    (void)state;
    size_t older[2] = {sizeof older, 7};
    size_t newer[4] = {sizeof newer, 7, 8, 0};
    size_t current[3];
    ASSERT_OK(gb_read_sized(current, sizeof current, newer, &err));
    assert_int_equal(current[2], 8);
    ASSERT_OK(gb_read_sized(current, sizeof current, older, &err));
    assert_int_equal(current[2], 0);
    newer[3] = 1;
    ASSERT_FAILS(gb_read_sized(current, sizeof current, newer, &err), GB_EXECUTION_REJECTED,
                 "later");
}

static void ids_are_uuid7(void **state)
{
    (void)state;
    char id[GB_ID_SIZE];
    gb_new_id(id);
    assert_int_equal(strlen(id), 36);
    assert_int_equal(id[14], '7');
    assert_non_null(strchr("89ab", id[19]));
    assert_true(gb_is_id(id));
    assert_false(gb_is_tenant("-a") || gb_is_tenant("a/b") || gb_is_tenant("A"));
}

static void ids_of_one_millisecond_keep_their_order(void **state)
{
    (void)state;
    char ids[50][GB_ID_SIZE];
    for (size_t i = 0; i < GB_COUNT(ids); i++)
        gb_new_id(ids[i]);
    for (size_t i = 1; i < GB_COUNT(ids); i++)
        assert_true(strncmp(ids[i - 1], ids[i], strlen("00000000-0000-7000")) <= 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(buffer_keeps_order_across_consuming_and_growing),
        cmocka_unit_test(bad_utf8_is_replaced),
        cmocka_unit_test(names_escape_reversibly),
        cmocka_unit_test(base64_round_trips_and_refuses_damage),
        cmocka_unit_test(json_is_bounded_and_strict),
        cmocka_unit_test(sized_structs_grow_but_hide_nothing),
        cmocka_unit_test(ids_are_uuid7),
        cmocka_unit_test(ids_of_one_millisecond_keep_their_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
