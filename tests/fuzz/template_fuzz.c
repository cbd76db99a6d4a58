/* What a caller sends about a template. The input is a name, a value of ENV, and a plan. */
#include "base/digest.h"
#include "fuzz/support/target.h"
#include "worker/operations/templates/plan.h"

#include <string.h>

static void check_name(const char *text)
{
    gb_template_name name;
    gb_error err;
    if (!gb_template_name_parse(text, &name, &err))
        return;
    GB_AUTO_FREE char *again = gb_format("%s%s%s", name.name, *name.tag ? ":" : "", name.tag);
    REQUIRE(*name.name && strcmp(again, text) == 0 && !strpbrk(again, "/ '\"%"));
}

/* Reads the word as a shell would: it must end at its last byte, and start no command. */
static void check_value(const char *text)
{
    GB_AUTO_FREE char *word = gb_build_quote_value(text);
    const char *at = word + 1;
    for (; *at != '"'; at += *at == '\\' ? 2 : 1)
        REQUIRE(*at && *at != '`' && strncmp(at, "$(", 2) != 0);
    REQUIRE(*word == '"' && !at[1]);
}

static void check_plan(const char *text, size_t size)
{
    json_auto_t *plan = NULL;
    gb_error err;
    if (!gb_json_parse(text, size, &plan, &err) ||
        !gb_schema_validate(NULL, gb_build_plan_fields, plan, GB_BAD_REQUEST, &err) ||
        !gb_build_plan_check(plan, &err))
        return;
    const json_t *steps = json_object_get(plan, "steps");
    REQUIRE(json_array_size(steps) <= GB_BUILD_STEPS_MAX);
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        const char *first = gb_build_step_argument(step, 0);
        REQUIRE(*first && (!gb_build_step_is(step, "USER") || !strpbrk(first, "/\n ")));
        REQUIRE(!gb_build_step_is(step, "COPY") || gb_is_sha256(gb_member_text(step, "filesHash")));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GB_AUTO_FREE char *text = gb_copy_bytes(data, size);
    check_name(text);
    check_value(text);
    check_plan(text, size);
    return 0;
}
