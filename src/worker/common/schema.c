/* The functions here recurse only as deep as the tables nest, whatever the input. */
// NOLINTBEGIN(misc-no-recursion)
#include "worker/common/schema.h"

#include "base/clock.h"
#include "base/error.h"

#include <inttypes.h>
#include <string.h>

#define VALUES_MAX 70000 /* a parsed value can take a hundred times the bytes of its text */

#define EXACT_DOUBLE_MAX 9007199254740992.0

static const struct {
    const char *name, *phrase, *unit, *minimum, *maximum;
} types[] = {
    [GB_STRING] = {"string", "a string", " bytes long", "minLength", "maxLength"},
    [GB_INTEGER] = {"integer", "an integer", "", "minimum", "maximum"},
    [GB_BOOLEAN] = {"boolean", "true or false", "", NULL, NULL},
    [GB_ARRAY] = {"array", "an array", " in length", "minItems", "maxItems"},
    [GB_OBJECT] = {"object", "an object", " in size", "minProperties", "maxProperties"},
};

typedef struct validation {
    const gb_config *config;
    gb_status status;
    gb_error *err;
} validation;

size_t gb_count_values(const char *text, size_t size)
{
    size_t count = 1;
    bool quoted = false;
    for (size_t i = 0; i < size; i++) {
        quoted ^= text[i] == '"';
        count += !quoted && (text[i] == ',' || text[i] == '[' || text[i] == '{');
        i += quoted && text[i] == '\\';
    }
    return count;
}

bool gb_check_value_count(const char *text, size_t size, gb_error *err)
{
    return size <= VALUES_MAX || gb_count_values(text, size) <= VALUES_MAX ||
           GB_FAIL(err, GB_TOO_LARGE, "the JSON holds more than %d values", VALUES_MAX);
}

bool gb_parse_request(const char *text, size_t size, json_t **object, gb_error *err)
{
    return gb_check_value_count(text, size, err) && gb_json_parse(text, size, object, err);
}

static bool refuse(const validation *v, const gb_field *field, const char *name, const char *fault)
{
    return GB_FAIL(v->err, v->status, "%s %s%s%s", name, fault,
                   field->example ? ": send something like " : "",
                   field->example ? field->example : "");
}

/* Gives what the field's bounds apply to. False for a value of another type. */
static bool measure(gb_type type, const json_t *value, int64_t *size)
{
    *size = json_integer_value(value) +
            (int64_t)(json_string_length(value) + json_array_size(value) + json_object_size(value));
    const bool matches[] = {[GB_STRING] = json_is_string(value),
                            [GB_INTEGER] = json_is_integer(value),
                            [GB_BOOLEAN] = json_is_boolean(value),
                            [GB_ARRAY] = json_is_array(value),
                            [GB_OBJECT] = json_is_object(value)};
    return matches[type];
}

static bool is_choice(const char *const *choices, const char *text, gb_buffer *fault)
{
    for (size_t i = 0; choices[i]; i++)
        if (strcmp(choices[i], text) == 0)
            return true;
    for (size_t i = 0; choices[i]; i++)
        gb_buffer_printf(fault, "%s\"%s\"", i ? " or " : "must be ", choices[i]);
    return false;
}

static bool check_shape(const validation *v, const gb_field *field, const char *name,
                        const json_t *value)
{
    GB_AUTO_BUFFER fault = {0};
    int64_t size;
    if (!measure(field->type, value, &size))
        gb_buffer_printf(&fault, "must be %s", types[field->type].phrase);
    else if (size == 0 && field->minimum == 1 && field->type != GB_INTEGER)
        gb_buffer_append_text(&fault, "must not be empty");
    else if (size < field->minimum || (field->maximum && size > field->maximum))
        gb_buffer_printf(
            &fault, "must be at %s %" PRId64 "%s", size < field->minimum ? "least" : "most",
            size < field->minimum ? field->minimum : field->maximum, types[field->type].unit);
    else if (field->type == GB_STRING && !field->any_bytes && !gb_json_string(value))
        gb_buffer_append_text(&fault, "must not hold a NUL byte");
    else if (!field->choices || is_choice(field->choices, json_string_value(value), &fault))
        return true;
    return refuse(v, field, name, fault.data);
}

static bool check_members(const validation *v, const gb_field *fields, const char *prefix,
                          json_t *object);

static bool check_value(const validation *v, const gb_field *field, const char *name, json_t *value)
{
    if (!check_shape(v, field, name, value))
        return false;
    if (field->members) {
        GB_AUTO_FREE char *prefix = gb_format("%s.", name);
        if (!check_members(v, field->members, prefix, value))
            return false;
    }
    for (size_t i = 0; field->element && i < json_array_size(value); i++) {
        GB_AUTO_FREE char *inner = gb_format("%s[%zu]", name, i);
        if (!check_value(v, field->element, inner, json_array_get(value, i)))
            return false;
    }
    for (void *at = json_object_iter(value); field->element && at;
         at = json_object_iter_next(value, at)) {
        GB_AUTO_FREE char *inner = gb_format("%s.%.100s", name, json_object_iter_key(at));
        if (!check_value(v, field->element, inner, json_object_iter_value(at)))
            return false;
    }
    return !field->check || field->check(v->config, value, v->err);
}

static bool check_names(const validation *v, const gb_field *fields, const char *prefix,
                        json_t *object)
{
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const gb_field *field = fields;
        while (field && field->name && strcmp(field->name, json_object_iter_key(at)) != 0)
            field++;
        if (field && field->name)
            continue;
        GB_AUTO_BUFFER known = {0};
        for (field = fields; field && field->name; field++)
            gb_buffer_printf(&known, "%s%s", known.length ? ", " : "choose from ", field->name);
        return GB_FAIL(v->err, v->status, "there is no field \"%s%.100s\": %s", prefix,
                       json_object_iter_key(at), known.length ? known.data : "send none");
    }
    return true;
}

static json_t *normalised_member(json_t *object, const gb_field *field)
{
    json_t *value = json_object_get(object, field->name);
    double real = json_real_value(value);
    if (json_is_null(value) && field->optional)
        json_object_del(object, field->name);
    else if (json_is_real(value) && real > -EXACT_DOUBLE_MAX && real < EXACT_DOUBLE_MAX &&
             real == (double)(json_int_t)real)
        json_object_set_new(object, field->name, json_integer((json_int_t)real));
    return json_object_get(object, field->name);
}

static bool check_members(const validation *v, const gb_field *fields, const char *prefix,
                          json_t *object)
{
    if (!check_names(v, fields, prefix, object))
        return false;
    for (const gb_field *field = fields; field && field->name; field++) {
        json_t *value = normalised_member(object, field);
        if (!value && field->optional)
            continue;
        GB_AUTO_FREE char *name = gb_format("%s%s", prefix, field->name);
        if (!value)
            return refuse(v, field, name, "is required");
        if (!check_value(v, field, name, value))
            return false;
    }
    return true;
}

bool gb_schema_validate(const gb_config *config, const gb_field *fields, json_t *object,
                        gb_status status, gb_error *err)
{
    return check_members(&(validation){config, status, err}, fields, "", object);
}

void gb_schema_drop_unknown(const gb_field *fields, json_t *object)
{
    json_auto_t *known = json_object();
    for (const gb_field *field = fields; field && field->name; field++) {
        json_t *value = json_object_get(object, field->name);
        if (value && field->members)
            gb_schema_drop_unknown(field->members, value);
        json_object_set(known, field->name, value);
    }
    json_object_clear(object);
    json_object_update(object, known);
}

json_t *gb_schema_of_object(const gb_field *fields, bool closed)
{
    json_t *properties = json_object();
    json_auto_t *required = json_array();
    for (const gb_field *field = fields; field && field->name; field++) {
        json_object_set_new(properties, field->name, gb_schema_of_field(field, closed));
        if (!field->optional)
            json_array_append_new(required, json_string(field->name));
    }
    return json_pack("{s:s, s:o, s:O*, s:o*}", "type", "object", "properties", properties,
                     "required", json_array_size(required) ? required : NULL,
                     "additionalProperties", closed ? json_false() : NULL);
}

json_t *gb_schema_of_field(const gb_field *field, bool closed)
{
    json_t *schema = field->members ? gb_schema_of_object(field->members, closed) : json_object();
    const char *type = types[field->type].name;
    json_object_set_new(schema, "type",
                        field->nullable ? json_pack("[s, s]", type, "null") : json_string(type));
    if (field->about)
        json_object_set_new(schema, "description", json_string(field->about));
    if (field->minimum)
        json_object_set_new(schema, types[field->type].minimum, json_integer(field->minimum));
    if (field->maximum)
        json_object_set_new(schema, types[field->type].maximum, json_integer(field->maximum));
    if (field->element)
        json_object_set_new(schema, field->type == GB_ARRAY ? "items" : "additionalProperties",
                            gb_schema_of_field(field->element, closed));
    if (field->choices) {
        json_t *choices = json_array();
        for (size_t i = 0; field->choices[i]; i++)
            json_array_append_new(choices, json_string(field->choices[i]));
        if (field->nullable)
            json_array_append_new(choices, json_null());
        json_object_set_new(schema, "enum", choices);
    }
    return schema;
}
// NOLINTEND(misc-no-recursion)

const char *gb_member_text(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

uint64_t gb_member_number(const json_t *object, const char *name, uint64_t fallback)
{
    const json_t *value = json_object_get(object, name);
    return json_is_integer(value) ? (uint64_t)json_integer_value(value) : fallback;
}

bool gb_member_flag(const json_t *object, const char *name)
{
    return json_is_true(json_object_get(object, name));
}

json_t *gb_json_time(int64_t wall_ms)
{
    char text[GB_TIMESTAMP_SIZE];
    return wall_ms ? json_string(gb_timestamp(wall_ms, text)) : json_null();
}
