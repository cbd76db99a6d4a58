/* Which calls the end of a lease cancels. A call is listed before it reads its run, so a lease can
 * end while nobody knows yet which one the call will get. */
#include "support/check.h"
#include "worker/calls/list.h"

#define RUN_ID "the run"

static gb_calls *calls;
static gb_run_call call;

static int list_a_call(void **state)
{
    (void)state;
    calls = gb_calls_new();
    call = (gb_run_call){.caller.run_id = RUN_ID};
    calls->first = &call;
    return !gb_cancel_new(&call.caller.cancel, &(gb_error){0});
}

static int forget_it(void **state)
{
    (void)state;
    gb_cancel_free(call.caller.cancel);
    gb_calls_free(calls);
    return 0;
}

static void admit_under(uint64_t epoch)
{
    call.run.lease_epoch = epoch;
    gb_calls_admit(calls, &call);
}

static void end_lease(uint64_t epoch, gb_run_state state)
{
    gb_calls_cancel_lease(calls, &(gb_run){.id = RUN_ID, .lease_epoch = epoch, .state = state});
}

static void an_admitted_call_ends_with_its_own_lease_alone(void **state)
{
    (void)state;
    admit_under(2);
    end_lease(1, GB_RUN_SUSPENDED);
    assert_false(gb_cancel_fired(call.caller.cancel));
    end_lease(2, GB_RUN_SUSPENDED);
    assert_true(gb_cancel_fired(call.caller.cancel));
}

static void a_call_that_read_a_lease_before_its_end_is_cancelled(void **state)
{
    (void)state;
    end_lease(2, GB_RUN_EXPIRED);
    end_lease(1, GB_RUN_SUSPENDED);
    admit_under(2);
    assert_true(gb_cancel_fired(call.caller.cancel));
    assert_int_equal(call.cancelled_as, GB_KILL_TIMEOUT);
}

static void a_call_after_a_resume_outlives_the_lease_that_lapsed(void **state)
{
    (void)state;
    end_lease(1, GB_RUN_SUSPENDED);
    admit_under(2);
    assert_false(gb_cancel_fired(call.caller.cancel));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, list_a_call, forget_it)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_admitted_call_ends_with_its_own_lease_alone),
        TEST(a_call_that_read_a_lease_before_its_end_is_cancelled),
        TEST(a_call_after_a_resume_outlives_the_lease_that_lapsed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
