/* What only the fake does. The contract suites cover what it shares with the other adapters. */
#include "support/subject.h"

#include <string.h>

static void it_records_commands_and_executes_nothing(void **state)
{
    (void)state;
    ASSERT_OK(gb_workspace_write(subject.workspace, "d/f", "", 0, NULL, NULL, &err));
    char word[] = "hello";
    GB_AUTO(gb_result) *result =
        subject_execute(GB_INIT(gb_command, .argv = (const char *[]){"echo", word, NULL},
                                .working_directory = "d", .timeout_seconds = 900,
                                .stdin_data = word, .stdin_size = 2, .maximum_output_bytes = 1000),
                        NULL);
    assert_int_equal(result->exit_code, 127);
    assert_non_null(strstr(result->standard_error.data, "executes nothing"));
    memset(word, 0, sizeof word);

    const gb_fake_command *recorded = gb_fake_command_at(subject.port, 0);
    assert_string_equal(recorded->handle.environment_id, subject.handle.environment_id);
    assert_string_equal(recorded->argv[1], "hello");
    assert_null(recorded->argv[2]);
    assert_string_equal(recorded->working_directory, "d");
    assert_int_equal(recorded->timeout_seconds, subject.spec.limits.wall_clock_seconds);
    assert_memory_equal(recorded->stdin_data, "he", recorded->stdin_size);
    assert_null(gb_fake_command_at(subject.port, 1));
}

static void the_latest_script_for_exactly_that_argv_is_played(void **state)
{
    (void)state;
    gb_command command = SHELL("x", .exit_code = 1);
    SHELL("x", PRINTS("a"), .killed_by = GB_KILL_MEMORY);
    GB_AUTO(gb_result) *latest = subject_execute(command, NULL);
    assert_int_equal(latest->killed_by, GB_KILL_MEMORY);
    assert_string_equal(latest->standard_output.data, "a");
    command.argv = (const char *[]){"sh", "-ec", NULL};
    GB_AUTO(gb_result) *shorter = subject_execute(command, NULL);
    assert_int_equal(shorter->exit_code, 127);
}

static void a_bad_script_is_refused(void **state)
{
    (void)state;
    gb_fake_script script = GB_INIT(gb_fake_script, .exit_code = 256, CHANGES({"../x", "", 0}));
    ASSERT_FAILS(gb_fake_add_script(subject.port, &script, &err), GB_EXECUTION_REJECTED, "argv");
    script.argv = (const char *[]){"x", NULL};
    ASSERT_FAILS(gb_fake_add_script(subject.port, &script, &err), GB_EXECUTION_REJECTED, "255");
    script.exit_code = 0;
    ASSERT_FAILS(gb_fake_add_script(subject.port, &script, &err), GB_WORKSPACE_ESCAPE, "../x");

    gb_command command = SHELL("y", CHANGES({"f", "", 0}, {"f/g", "", 0}));
    gb_result *result;
    ASSERT_FAILS(gb_execute(subject.port, &subject.handle, &command, NULL, &result, &err),
                 GB_EXECUTION_REJECTED, "f/g");
}

static void directories_count_against_the_inodes(void **state)
{
    (void)state;
    for (uint64_t i = 0; i < subject.spec.limits.inodes_max / 2; i++) {
        GB_AUTO_FREE char *path = gb_format("%zu/f", i);
        ASSERT_OK(gb_workspace_write(subject.workspace, path, "", 0, NULL, NULL, &err));
    }
    ASSERT_FAILS(gb_workspace_write(subject.workspace, "f", "", 0, NULL, NULL, &err),
                 GB_QUOTA_EXCEEDED, "does not fit");
}

int main(void)
{
    subject_choose(2, (char *[]){NULL, (char[]){"fake"}});
    const struct CMUnitTest tests[] = {
        SUBJECT_TEST(it_records_commands_and_executes_nothing),
        SUBJECT_TEST(the_latest_script_for_exactly_that_argv_is_played),
        SUBJECT_TEST(a_bad_script_is_refused),
        SUBJECT_TEST(directories_count_against_the_inodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
