#include "support/check.h"

#include <glovebox/credentials.h>

static bool resolve_to_name(void *context, const gb_credential_ref *reference,
                            gb_secret_value **secret, gb_error *err)
{
    (void)context, (void)err;
    *secret = gb_secret_value_new(reference->name);
    return true;
}

static void a_secret_shows_only_when_revealed_and_never_to_a_sandbox(void **state)
{
    (void)state;
    gb_credential_ref reference = GB_INIT(gb_credential_ref, .name = "billing", .tenant_id = "acme",
                                          .host = "api.example.com");
    gb_secret_value *secret = NULL;
    ASSERT_FAILS(gb_credential_resolve(gb_sandbox_credential_resolver(), &reference, &secret, &err),
                 GB_CREDENTIAL_UNAVAILABLE, "sandbox");
    assert_null(secret);
    gb_credential_resolver own = GB_INIT(gb_credential_resolver, .resolve = resolve_to_name);
    ASSERT_OK(gb_credential_resolve(&own, &reference, &secret, &err));
    assert_string_equal((const char *)secret, GB_REDACTED);
    assert_string_equal(gb_secret_value_reveal(secret), "billing");
    gb_secret_value_free(secret);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_secret_shows_only_when_revealed_and_never_to_a_sandbox),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
