/* The contract of the execution port, for every adapter. It says nothing of isolation. */
#include "support/subject.h"

#include "base/buffer.h"
#include "base/digest.h"
#include "base/fd.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

#define SLEEPER SHELL("echo a; sleep 600", PRINTS("a\n"), .duration_ms = 600000)
#define TRUE_COMMAND SHELL("true", .exit_code = 0)

static const char zeros[1 << 20];

static bool try_on(const gb_handle *handle, gb_command command, gb_error *err)
{
    GB_AUTO(gb_result) *result = NULL;
    return gb_execute(subject.port, handle, &command, NULL, &result, err);
}

static void expect_killed(const gb_result *result, gb_kill_reason reason)
{
    assert_int_equal(result->killed_by, reason);
    assert_int_equal(result->exit_code, -1);
    assert_int_equal(result->timed_out, reason == GB_KILL_TIMEOUT);
}

static void provision_again(void)
{
    ASSERT_OK(gb_destroy(subject.port, &subject.handle, &err));
    subject.spec.lease_epoch++;
    ASSERT_OK(gb_provision(subject.port, &subject.spec, &subject.handle, &err));
}

static void a_handle_repeats_its_spec(void **state)
{
    (void)state;
    assert_string_equal(subject.handle.tenant_id, subject.spec.tenant_id);
    assert_string_equal(subject.handle.run_id, subject.spec.run_id);
    assert_int_equal(subject.handle.lease_epoch, subject.spec.lease_epoch);
    assert_true(subject.handle.expires_at_ms > subject.handle.created_at_ms);

    gb_handle handle;
    gb_spec spec = subject.spec;
    spec.image_digest = "base";
    ASSERT_FAILS(gb_provision(subject.port, &spec, &handle, &err), GB_EXECUTION_REJECTED, "digest");
    spec = subject.spec;
    spec.limits.pids_max = 0;
    ASSERT_FAILS(gb_provision(subject.port, &spec, &handle, &err), GB_EXECUTION_REJECTED, "pids");
}

static void a_result_has_the_status_and_both_streams(void **state)
{
    (void)state;
    GB_AUTO(gb_result) *result =
        subject_execute(SHELL("printf 'a\\000b'; echo c >&2; exit 137", PRINTS("a\0b"),
                              COMPLAINS("c\n"), .exit_code = 137),
                        NULL);
    assert_int_equal(result->exit_code, 137);
    assert_int_equal(result->killed_by, GB_NOT_KILLED);
    assert_int_equal(result->standard_output.length, 3);
    assert_memory_equal(result->standard_output.data, "a\0b", 4);
    assert_string_equal(result->standard_error.data, "c\n");
    assert_false(result->timed_out || result->standard_output.truncated);
    assert_int_equal(result->files_changed_count, 0);

    gb_command missing = TRUE_COMMAND;
    missing.argv = (const char *[]){"nosuchcmd", NULL};
    GB_AUTO(gb_result) *not_found = subject_execute(missing, NULL);
    assert_int_equal(not_found->exit_code, 127);
    assert_true(not_found->standard_error.length > 0);
}

static void stdin_reaches_the_command(void **state)
{
    (void)state;
    gb_command cat = SHELL("cat", .echo_stdin = true);
    GB_AUTO(gb_result) *none = subject_execute(cat, NULL);
    assert_string_equal(none->standard_output.data, "");

    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_true(gb_write_all(ends[1], "streamed", 8));
    gb_close(&ends[1]);
    GB_AUTO(gb_result) *streamed = subject_execute(
        cat, &GB_INIT(gb_execute_options, .stream_stdin = true, .stdin_fd = ends[0]));
    gb_close(&ends[0]);
    assert_string_equal(streamed->standard_output.data, "streamed");

    cat.stdin_data = zeros;
    cat.stdin_size = sizeof zeros;
    GB_AUTO(gb_result) *given = subject_execute(cat, NULL);
    assert_int_equal(given->standard_output.length, sizeof zeros);
    assert_memory_equal(given->standard_output.data, zeros, sizeof zeros);
}

static void the_shorter_timeout_applies(void **state)
{
    (void)state;
    gb_command command = SLEEPER;
    command.timeout_seconds = 2;
    GB_AUTO(gb_result) *by_command = subject_execute(command, NULL);
    if (!by_command->standard_output.length) { /* A slow host may not have got as far. */
        expect_killed(by_command, GB_KILL_TIMEOUT);
        gb_result_free(GB_TAKE(by_command));
        command.timeout_seconds = 30;
        by_command = subject_execute(command, NULL);
    }
    expect_killed(by_command, GB_KILL_TIMEOUT);
    assert_string_equal(by_command->standard_output.data, "a\n");
    assert_in_range(by_command->duration_ms, 1900, 100000);

    subject.spec.limits.wall_clock_seconds = 1;
    provision_again();
    command.timeout_seconds = 900;
    GB_AUTO(gb_result) *by_limit = subject_execute(command, NULL);
    expect_killed(by_limit, GB_KILL_TIMEOUT);
}

static void output_above_the_cap_is_cut(void **state)
{
    (void)state;
    gb_command command =
        SHELL("head -c 1M /dev/zero", .stdout_data = zeros, .stdout_size = sizeof zeros);
    command.maximum_output_bytes = sizeof zeros;
    GB_AUTO(gb_result) *fits = subject_execute(command, NULL);
    assert_int_equal(fits->exit_code, 0);
    assert_false(fits->standard_output.truncated);

    command.maximum_output_bytes = 1000;
    GB_AUTO(gb_result) *cut = subject_execute(command, NULL);
    expect_killed(cut, GB_KILL_OUTPUT_LIMIT);
    assert_int_equal(cut->standard_output.length, 1000);
    assert_true(cut->standard_output.truncated);
    assert_false(cut->standard_error.truncated);
}

static bool refuse_output(void *seen, gb_stream stream, const void *data, size_t size)
{
    if (stream == GB_STDOUT)
        gb_buffer_append(seen, data, size);
    return false;
}

static bool fire(void *cancel, gb_stream stream, const void *data, size_t size)
{
    (void)stream, (void)data, (void)size;
    gb_cancel_fire(cancel);
    return true;
}

static void a_token_or_the_sink_cancels(void **state)
{
    (void)state;
    GB_AUTO_BUFFER seen = {0};
    GB_AUTO(gb_result) *by_sink = subject_execute(
        SLEEPER, &GB_INIT(gb_execute_options, .context = &seen, .on_output = refuse_output));
    expect_killed(by_sink, GB_KILL_CANCELLED);
    assert_string_equal(seen.data, "a\n");
    assert_int_equal(by_sink->standard_output.length, 0);

    GB_AUTO(gb_cancel) *cancel = NULL;
    ASSERT_OK(gb_cancel_new(&cancel, &err));
    GB_AUTO(gb_result) *by_token =
        subject_execute(SLEEPER, &GB_INIT(gb_execute_options, .context = cancel, .on_output = fire,
                                          .cancel = cancel));
    expect_killed(by_token, GB_KILL_CANCELLED);
    subject_act(TRUE_COMMAND);
}

static void expect_change(const gb_file_change *change, const char *path, gb_change_kind kind,
                          const char *content)
{
    char sha256[GB_SHA256_SIZE] = "";
    if (kind != GB_DELETED)
        gb_sha256(content, strlen(content), sha256);
    assert_string_equal(change->path, path);
    assert_int_equal(change->change, kind);
    assert_int_equal(change->size_bytes, strlen(content));
    assert_string_equal(change->sha256, sha256);
}

static void changed_files_are_listed_once(void **state)
{
    (void)state;
    const char *const uploads[] = {"d/gone", "edited", "same"};
    for (size_t i = 0; i < GB_COUNT(uploads); i++)
        ASSERT_OK(gb_workspace_write(subject.workspace, uploads[i], "1", 1, NULL, NULL, &err));
    GB_AUTO(gb_result) *result = subject_execute(
        SHELL("printf 22 >edited; printf 1 >same; mkdir a; printf 333 >a/new; rm -r d",
              CHANGES({"edited", "22", 2}, {"same", "1", 1}, {"a/new", "333", 3}, {"d", NULL, 0})),
        NULL);
    assert_int_equal(result->files_changed_count, 3);
    assert_false(result->files_changed_truncated);
    expect_change(&result->files_changed[0], "a/new", GB_CREATED, "333");
    expect_change(&result->files_changed[1], "d/gone", GB_DELETED, "");
    expect_change(&result->files_changed[2], "edited", GB_MODIFIED, "22");
    GB_AUTO(gb_result) *next = subject_execute(TRUE_COMMAND, NULL);
    assert_int_equal(next->files_changed_count, 0);
}

static void filling_the_workspace_kills_the_command(void **state)
{
    (void)state;
    subject.spec.limits.workspace_bytes = 8 << 20;
    provision_again();
    GB_AUTO_FREE char *large = gb_alloc(16 << 20);
    GB_AUTO(gb_result) *result =
        subject_execute(SHELL("head -c 16M /dev/zero >f", CHANGES({"f", large, 16 << 20})), NULL);
    expect_killed(result, GB_KILL_DISK);
    subject_act(SHELL("rm f", CHANGES({"f", NULL, 0})));
}

static void the_working_directory_is_resolved_first(void **state)
{
    (void)state;
    gb_write_options link = GB_INIT(gb_write_options, .kind = GB_ENTRY_SYMLINK);
    ASSERT_OK(gb_workspace_write(subject.workspace, "d/f", "", 0, NULL, NULL, &err));
    ASSERT_OK(gb_workspace_write(subject.workspace, "in", "d", 1, &link, NULL, &err));
    ASSERT_OK(gb_workspace_write(subject.workspace, "out", "/tmp", 4, &link, NULL, &err));
    gb_command command = SHELL("test -f f", .exit_code = 0);
    command.working_directory = "in";
    subject_act(command);
    command.working_directory = "nope";
    ASSERT_FAILS(try_on(&subject.handle, command, &err), GB_TOOL_VALIDATION, "nope");
    command.working_directory = "d/f";
    ASSERT_FAILS(try_on(&subject.handle, command, &err), GB_TOOL_VALIDATION, "d/f");
    command.working_directory = "out";
    ASSERT_FAILS(try_on(&subject.handle, command, &err), GB_WORKSPACE_ESCAPE, "out");
    command.working_directory = "d/..";
    ASSERT_FAILS(try_on(&subject.handle, command, &err), GB_WORKSPACE_ESCAPE, "..");
}

static bool destroy_on_output(void *context, gb_stream stream, const void *data, size_t size)
{
    (void)context, (void)stream, (void)data, (void)size;
    ASSERT_OK(gb_destroy(subject.port, &subject.handle, &err));
    return true;
}

static void destroy_ends_the_command_and_can_be_repeated(void **state)
{
    (void)state;
    GB_AUTO(gb_result) *result =
        subject_execute(SLEEPER, &GB_INIT(gb_execute_options, .on_output = destroy_on_output));
    expect_killed(result, GB_KILL_CANCELLED);
    ASSERT_OK(gb_destroy(subject.port, &subject.handle, &err));
    ASSERT_FAILS(try_on(&subject.handle, TRUE_COMMAND, &err), GB_WORKSPACE_LOST, "");
    ASSERT_FAILS(gb_workspace_write(subject.workspace, "f", "", 0, NULL, NULL, &err),
                 GB_WORKSPACE_LOST, "");
}

static void another_tenants_handle_destroys_the_sandbox(void **state)
{
    (void)state;
    gb_handle forged = subject.handle;
    GB_SET_STRING(forged.tenant_id, "other");
    ASSERT_FAILS(try_on(&forged, TRUE_COMMAND, &err), GB_SANDBOX_ESCAPE_SUSPECTED, "");
    ASSERT_FAILS(try_on(&subject.handle, TRUE_COMMAND, &err), GB_WORKSPACE_LOST, "");
}

static void a_later_epoch_fences_the_earlier(void **state)
{
    (void)state;
    gb_handle first = subject.handle, stale = subject.handle, refused;
    stale.lease_epoch--;
    ASSERT_FAILS(try_on(&stale, TRUE_COMMAND, &err), GB_LEASE_LOST, "");
    subject_act(SHELL("echo >f", CHANGES({"f", "\n", 1})));

    gb_spec later = subject.spec;
    later.lease_epoch++;
    ASSERT_OK(gb_provision(subject.port, &later, &subject.handle, &err));
    ASSERT_FAILS(try_on(&first, TRUE_COMMAND, &err), GB_LEASE_LOST, "");
    ASSERT_FAILS(gb_provision(subject.port, &subject.spec, &refused, &err), GB_LEASE_LOST, "");
    GB_AUTO(gb_workspace) *fresh = NULL;
    gb_file_info info;
    ASSERT_OK(gb_workspace_open(subject.port, &subject.handle, &fresh, &err));
    ASSERT_FAILS(gb_workspace_describe(fresh, "f", &info, &err), GB_NOT_FOUND, "");
    ASSERT_OK(gb_destroy(subject.port, &subject.handle, &err));
    ASSERT_FAILS(try_on(&first, TRUE_COMMAND, &err), GB_WORKSPACE_LOST, "");
}

static void *execute_alone(void *command)
{
    gb_result *result = NULL;
    gb_error err;
    gb_execute(subject.port, &subject.handle, command, NULL, &result, &err);
    return result;
}

static void commands_of_one_handle_take_turns(void **state)
{
    (void)state;
    gb_command command = SHELL("mkdir /tmp/turn; sleep 0.05; rmdir /tmp/turn; echo >f",
                               CHANGES({"f", "\n", 1}), .duration_ms = 50);
    pthread_t threads[4];
    size_t changes = 0, successes = 0;
    for (size_t i = 0; i < GB_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, execute_alone, &command), 0);
    for (size_t i = 0; i < GB_COUNT(threads); i++) {
        GB_AUTO(gb_result) *result = NULL;
        pthread_join(threads[i], (void **)&result);
        successes += result && result->exit_code == 0;
        changes += result ? result->files_changed_count : 0;
    }
    assert_int_equal(successes, GB_COUNT(threads));
    assert_int_equal(changes, 1);
}

int main(int argc, char **argv)
{
    subject_choose(argc, argv);
    const struct CMUnitTest tests[] = {
        SUBJECT_TEST(a_handle_repeats_its_spec),
        SUBJECT_TEST(a_result_has_the_status_and_both_streams),
        SUBJECT_TEST(stdin_reaches_the_command),
        SUBJECT_TEST(the_shorter_timeout_applies),
        SUBJECT_TEST(output_above_the_cap_is_cut),
        SUBJECT_TEST(a_token_or_the_sink_cancels),
        SUBJECT_TEST(changed_files_are_listed_once),
        SUBJECT_TEST(filling_the_workspace_kills_the_command),
        SUBJECT_TEST(the_working_directory_is_resolved_first),
        SUBJECT_TEST(destroy_ends_the_command_and_can_be_repeated),
        SUBJECT_TEST(another_tenants_handle_destroys_the_sandbox),
        SUBJECT_TEST(a_later_epoch_fences_the_earlier),
        SUBJECT_TEST(commands_of_one_handle_take_turns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
