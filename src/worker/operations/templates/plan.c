#include "worker/operations/templates/plan.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/text.h"

#include <glovebox/execution.h>
#include <string.h>

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define TEXT_BYTES_MAX (64 * 1024)
#define PLAN_BYTES_MAX (1024 * 1024) /* since it is held while its build waits */

static bool read_word(const char *text, size_t length, char word[GB_TEMPLATE_WORD_MAX + 1],
                      gb_error *err)
{
    if (!length || length > GB_TEMPLATE_WORD_MAX || strspn(text, WORD_CHARACTERS) < length ||
        *text == '.')
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "a template's name, and each of its tags, must be 1 to %d letters, digits, "
                       "\".\", \"-\" and \"_\", with no dot at the start",
                       GB_TEMPLATE_WORD_MAX);
    memcpy(word, text, length);
    word[length] = '\0';
    return true;
}

bool gb_template_name_parse(const char *text, gb_template_name *name, gb_error *err)
{
    const char *colon = strchrnul(text, ':');
    *name->tag = '\0';
    return read_word(text, (size_t)(colon - text), name->name, err) &&
           (!*colon || read_word(colon + 1, strlen(colon + 1), name->tag, err));
}

static bool check_tag(const gb_config *config, const json_t *tag, gb_error *err)
{
    (void)config;
    char word[GB_TEMPLATE_WORD_MAX + 1];
    return read_word(json_string_value(tag), json_string_length(tag), word, err);
}

const gb_field gb_template_tag_field = {.type = GB_STRING, .check = check_tag};

static const char *const step_types[] = {"RUN", "COPY", "ENV", "WORKDIR", "USER", NULL};

static const gb_field step_fields[] = {
    {"type", GB_STRING, .choices = step_types},
    {"args", GB_ARRAY, .minimum = 1, .maximum = 1000,
     .element = &(const gb_field){.type = GB_STRING, .maximum = TEXT_BYTES_MAX}},
    {"filesHash", GB_STRING, .about = "Names the upload of a COPY.", .optional = true},
    {"force", GB_BOOLEAN, .about = "It runs even if it is cached.", .optional = true},
    {0},
};

const gb_field gb_build_plan_fields[] = {
    {"fromImage", GB_STRING, .optional = true, .minimum = 1, .maximum = 1000},
    {"fromTemplate", GB_STRING, .optional = true, .minimum = 1, .maximum = 1000},
    {"force", GB_BOOLEAN, .about = "Every step runs.", .optional = true},
    {"steps", GB_ARRAY, .optional = true, .maximum = GB_BUILD_STEPS_MAX,
     .element = &(const gb_field){.type = GB_OBJECT, .members = step_fields}},
    {"startCmd", GB_STRING, .optional = true, .maximum = TEXT_BYTES_MAX},
    {"readyCmd", GB_STRING, .optional = true, .maximum = TEXT_BYTES_MAX},
    {0},
};

bool gb_build_step_is(const json_t *step, const char *type)
{
    return strcmp(gb_member_text(step, "type"), type) == 0;
}

const char *gb_build_step_argument(const json_t *step, size_t index)
{
    const char *text = json_string_value(json_array_get(json_object_get(step, "args"), index));
    return text ? text : "";
}

static bool check_copy(const json_t *step, gb_error *err)
{
    const char *hash = gb_member_text(step, "filesHash");
    const char *mode = gb_build_step_argument(step, 3);
    GB_AUTO_FREE char *source = gb_format("/%s/", gb_build_step_argument(step, 0));
    if (!hash || !gb_is_sha256(hash))
        return GB_FAIL(err, GB_BAD_REQUEST, "COPY needs filesHash, of 64 lower-case hex digits");
    if (!*gb_build_step_argument(step, 1) || strstr(source, "/../"))
        return GB_FAIL(err, GB_BAD_REQUEST, "COPY takes a source without \"..\", and a target");
    return (strlen(mode) <= 5 && !mode[strspn(mode, "01234567")]) ||
           GB_FAIL(err, GB_BAD_REQUEST, "COPY's mode must be octal, such as 0755");
}

static bool check_env(const json_t *step, gb_error *err)
{
    size_t count = json_array_size(json_object_get(step, "args"));
    for (size_t i = 0; i < count; i += 2) {
        const char *name = gb_build_step_argument(step, i);
        if (i + 1 == count || !*name || strchr(name, '='))
            return GB_FAIL(err, GB_BAD_REQUEST,
                           "ENV takes pairs of a name without \"=\", and its value");
    }
    return true;
}

static bool check_step(const json_t *step, gb_error *err)
{
    const char *first = gb_build_step_argument(step, 0);
    if (!*first)
        return GB_FAIL(err, GB_BAD_REQUEST, "its first argument is empty");
    if (gb_build_step_is(step, "USER"))
        return (strlen(first) <= GB_USER_BYTES_MAX && !strchr(".-:", *first) &&
                !first[strspn(first, WORD_CHARACTERS ":")]) ||
               GB_FAIL(err, GB_BAD_REQUEST, "USER takes a name or an id, with an optional :GROUP");
    return gb_build_step_is(step, "COPY") ? check_copy(step, err)
                                          : !gb_build_step_is(step, "ENV") || check_env(step, err);
}

bool gb_build_plan_check(const json_t *plan, gb_error *err)
{
    const json_t *steps = json_object_get(plan, "steps");
    if (!gb_member_text(plan, "fromImage") == !gb_member_text(plan, "fromTemplate"))
        return GB_FAIL(err, GB_BAD_REQUEST, "send either fromImage or fromTemplate");
    if (json_dumpb(plan, NULL, 0, JSON_COMPACT) > PLAN_BYTES_MAX)
        return GB_FAIL(err, GB_BAD_REQUEST, "a build's steps may take 1 MiB: COPY large files");
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (!check_step(json_array_get(steps, i), err))
            return GB_WRAP(err, "step %zu", i + 1);
    return true;
}

char *gb_build_quote_value(const char *value)
{
    gb_buffer word = {0};
    gb_buffer_append_text(&word, "\"");
    for (const char *at = value; *at; at++) {
        bool escaped = gb_starts_with(at, "\\$");
        at += escaped;
        if (escaped || strchr("\\\"`", *at) || gb_starts_with(at, "$("))
            gb_buffer_append_text(&word, "\\");
        gb_buffer_append(&word, at, 1);
    }
    gb_buffer_append_text(&word, "\"");
    return gb_buffer_take(&word);
}
