#include "base/spelling.h"
#include "cli/events.h"
#include "cli/runs.h"
#include "support/check.h"

#include <string.h>

static bool record(void *context, const char *name, const char *data, size_t size, gb_error *err)
{
    (void)err;
    gb_buffer_printf(context, "[%s|%.*s]", name, (int)size, data);
    return true;
}

static void events_read_the_same_in_pieces_of_any_size(void **state)
{
    (void)state;
    const char text[] = "\n: hello\n\nevent: stdout\n: between\ndata: YQ==\n\n"
                        "id: 1\r\nevent:result\r\ndata:{}\r\n\r\ndata: nameless\n\ndata: cut";
    for (size_t step = 1; step < sizeof text; step++) {
        GB_AUTO_BUFFER seen = {0};
        GB_CLEANUP(gb_events_release) gb_events events = {record, .context = &seen};
        for (size_t done = 0; done < strlen(text); done += step)
            ASSERT_OK(
                gb_events_feed(&events, text + done, GB_MIN(step, strlen(text + done)), &err));
        assert_string_equal(seen.data, "[stdout|YQ==][result|{}][|nameless]");
    }
}

static void an_endless_event_is_refused(void **state)
{
    (void)state;
    GB_AUTO_FREE char *line = gb_alloc(GB_EVENT_BYTES_MAX);
    GB_CLEANUP(gb_events_release) gb_events events = {.on_event = record};
    ASSERT_OK(gb_events_feed(&events, "data: ", 6, &err));
    ASSERT_FAILS(gb_events_feed(&events, line, GB_EVENT_BYTES_MAX, &err), GB_TOO_LARGE, "64 MiB");
}

static void a_path_is_escaped_and_then_encoded(void **state)
{
    (void)state;
    GB_AUTO_FREE char *target = gb_run_file_target("r", "a b/?#%\xff\n");
    assert_string_equal(target, "/v1/runs/r/files/a%20b/%3F%23%25%5Cxff%0A");
}

static void only_a_near_word_is_suggested(void **state)
{
    (void)state;
    const char *const known[] = {"run", "drain", "timeout", NULL};
    assert_string_equal(gb_nearest_word("rnu", known), "run");
    assert_string_equal(gb_nearest_word("rain", known), "drain");
    assert_string_equal(gb_nearest_word("tiemuot", known), "timeout");
    assert_string_equal(gb_nearest_word("tim", known), "timeout");
    assert_null(gb_nearest_word("ls", known));
    assert_null(gb_nearest_word("", known));
    GB_AUTO_FREE char *long_word = gb_format("%100s", "run");
    assert_null(gb_nearest_word(long_word, known));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(events_read_the_same_in_pieces_of_any_size),
        cmocka_unit_test(an_endless_event_is_refused),
        cmocka_unit_test(a_path_is_escaped_and_then_encoded),
        cmocka_unit_test(only_a_near_word_is_suggested),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
