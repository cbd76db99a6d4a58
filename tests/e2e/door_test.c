/* A worker's side of a door: door_test ADDRESS CA CERTIFICATE KEY [REFUSAL]. With REFUSAL, which is
 * part of a message, that is the outcome expected. */
#include "support/check.h"
#include "wire/status.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char **arguments;
static gb_execution *port;

static int open_port(void **state)
{
    (void)state;
    gb_executor_identity *identity;
    ASSERT_OK(gb_executor_identity_load(arguments[2], arguments[3], arguments[4], &identity, &err));
    gb_executor_options options =
        GB_INIT(gb_executor_options, .address = arguments[1], .identity = identity);
    ASSERT_OK(gb_executor_open(&options, &port, &err));
    gb_executor_identity_free(identity);
    return 0;
}

static int close_port(void **state)
{
    (void)state;
    gb_execution_free(port);
    return 0;
}

static void admitted(void **state)
{
    (void)state;
    json_auto_t *status = NULL;
    ASSERT_OK(gb_executor_status(port, &status, &err));
    assert_true(json_integer_value(json_object_get(status, "vouch_ms")) > 0);
    ASSERT_OK(gb_executor_vouch(port, (const char *[]){"unknown"}, 1, &err));
}

static void admitted_after_a_fork(void **state)
{
    admitted(state);
    usleep(200000); /* for the connection's thread to become idle */
    pid_t child = fork();
    if (child == 0) {
        gb_error failure;
        alarm(60);
        _exit(!gb_executor_vouch(port, (const char *[]){"unknown"}, 1, &failure));
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void refused(void **state)
{
    (void)state;
    json_t *status;
    gb_error failure;
    assert_false(gb_executor_status(port, &status, &failure));
    assert_int_equal(failure.status, GB_EXECUTION_UNAVAILABLE);
    if (!strstr(failure.message, arguments[1]) || !strstr(failure.message, arguments[5]))
        fail_msg("%s", failure.message);
}

int main(int argc, char **argv)
{
    if (argc < 5)
        return 2;
    arguments = argv;
    const struct CMUnitTest tests[] = {cmocka_unit_test(admitted),
                                       cmocka_unit_test(admitted_after_a_fork),
                                       cmocka_unit_test(refused)};
    cmocka_set_test_filter(argc == 5 ? "admitted*" : "refused");
    return cmocka_run_group_tests(tests, open_port, close_port);
}
