/* The shape of a JSON object, as a table. One table validates what comes in and becomes the JSON
 * Schema that describes it. A table ends in {0}, and a NULL one has no fields. */
#ifndef GB_WORKER_COMMON_SCHEMA_H
#define GB_WORKER_COMMON_SCHEMA_H

#include "base/json.h"
#include "config/config.h"

typedef enum gb_type {
    GB_STRING,
    GB_INTEGER,
    GB_BOOLEAN,
    GB_ARRAY,
    GB_OBJECT,
} gb_type;

typedef struct gb_field {
    const char *name;
    gb_type type;
    bool optional; /* on input, null counts as absent */
    bool nullable;
    bool any_bytes;   /* a string that may hold a NUL */
    bool keeps_empty; /* a tool's optional argument for which "" is a value */
    bool audited;     /* a tool's argument that the audit trail keeps */
    const char *about;
    const char *example; /* JSON, to teach the shape when a value has another */
    /* Of an integer, a string's bytes, or a count of elements. A maximum of 0 is none. */
    int64_t minimum, maximum;
    const char *const *choices;     /* ends in NULL */
    const struct gb_field *members; /* of an object with fixed names */
    const struct gb_field *element; /* of an array, or of an object with any names */
    /* Runs once the value has the right shape, and before the next field is looked at. */
    bool (*check)(const gb_config *config, const json_t *value, gb_error *err);
} gb_field;

/* At least as many as JSON text holds. */
size_t gb_count_values(const char *text, size_t size);

/* GB_TOO_LARGE if JSON that a caller sent holds too many values. The second then parses it. */
bool gb_check_value_count(const char *text, size_t size, gb_error *err);
bool gb_parse_request(const char *text, size_t size, json_t **object, gb_error *err);

/* Checks the fields in the table's order, and fails with `status` unless a field's own check gives
 * another. It removes optional fields that are null, and turns 5.0 into 5. */
bool gb_schema_validate(const gb_config *config, const gb_field *fields, json_t *object,
                        gb_status status, gb_error *err);

/* Removes the members that the table does not name, for a protocol that ignores them. */
void gb_schema_drop_unknown(const gb_field *fields, json_t *object);

/* JSON Schema. A `closed` one admits no other fields, which suits input, since replies may grow. */
json_t *gb_schema_of_object(const gb_field *fields, bool closed);
json_t *gb_schema_of_field(const gb_field *field, bool closed);

/* Members of a validated object. Those that are absent give NULL, `fallback` and false. */
const char *gb_member_text(const json_t *object, const char *name);
uint64_t gb_member_number(const json_t *object, const char *name, uint64_t fallback);
bool gb_member_flag(const json_t *object, const char *name);

/* RFC 3339, or null for 0. */
json_t *gb_json_time(int64_t wall_ms);

#endif
