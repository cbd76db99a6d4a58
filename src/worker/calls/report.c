#include "worker/calls/report.h"

#include "base/text.h"
#include "worker/calls/excerpt.h"
#include "worker/calls/overflow.h"
#include "worker/common/artifacts.h"

#include <string.h>

/* A format stays in its result up to the size for its kind, while the call has room. */
#define TEXT_BYTES_MAX (64 * 1024)
#define IMAGE_BYTES_MAX (1024 * 1024)
#define CALL_BYTES_MAX (4 * 1024 * 1024)
#define SMALL_BYTES 2048      /* stays even when there is no room */
#define JSON_VALUES_MAX 50000 /* of a call: parsed, one can take a hundred times its bytes */
#define ERROR_BYTES_MAX 8192
#define LINES_MAX (4 * GB_RESULTS_MAX)

typedef struct format {
    const char *name, *extension, *media_type;
    enum {
        TEXT,
        JSON,
        BASE64,
    } kind;
} format;

static const format formats[] = {
    {"text", "txt", "text/plain", TEXT},       {"html", "html", "text/html", TEXT},
    {"markdown", "md", "text/markdown", TEXT}, {"latex", "tex", "application/x-latex", TEXT},
    {"svg", "svg", "image/svg+xml", TEXT},     {"json", "json", "application/json", JSON},
    {"png", "png", "image/png", BASE64},       {"jpeg", "jpg", "image/jpeg", BASE64},
    {"pdf", "pdf", "application/pdf", BASE64},
};

static const gb_field ref_fields[] = {GB_ARTIFACT_REF_FIELDS, {0}};

static const gb_field result_fields[] = {
    {"is_main", GB_BOOLEAN, .about = "It is the last expression's value.", .optional = true},
    {"text", GB_STRING, .optional = true, .any_bytes = true},
    {"html", GB_STRING, .optional = true, .any_bytes = true},
    {"markdown", GB_STRING, .optional = true, .any_bytes = true},
    {"latex", GB_STRING, .optional = true, .any_bytes = true},
    {"svg", GB_STRING, .optional = true, .any_bytes = true},
    {"json", GB_OBJECT, .optional = true},
    {"png", GB_STRING, .about = "In base64, as jpeg and pdf are.", .optional = true},
    {"jpeg", GB_STRING, .optional = true},
    {"pdf", GB_STRING, .optional = true},
    {"artifacts", GB_OBJECT, .about = "The formats that were too large, by name.", .optional = true,
     .element = &(const gb_field){.type = GB_OBJECT, .members = ref_fields}},
    {0},
};

const gb_field gb_result_field = {.type = GB_OBJECT, .members = result_fields};

const gb_field gb_cell_error_fields[] = {
    {"name", GB_STRING, .any_bytes = true},
    {"value", GB_STRING, .any_bytes = true},
    {"traceback", GB_STRING, .any_bytes = true},
    {0},
};

typedef struct reading {
    gb_result_store *store;
    void *context;
    json_t *results, *error;
    size_t room, json_values;
    bool truncated;
} reading;

static json_t *excerpt_of(const json_t *text, size_t share, const char *note)
{
    gb_output whole = {.data = (char *)json_string_value(text), .length = json_string_length(text)};
    return gb_excerpt(&whole, share, note, false);
}

/* JSON travels as text, so that only what is small enough to stay is ever parsed. */
static json_t *inline_value(const format *as, json_t *given, const gb_buffer *decoded)
{
    GB_AUTO_BUFFER text = {0};
    json_t *object = NULL;
    gb_error err;
    if (as->kind == TEXT)
        return json_incref(given);
    if (as->kind == JSON)
        return gb_json_parse(json_string_value(given), json_string_length(given), &object, &err)
                   ? object
                   : NULL;
    gb_append_base64(&text, decoded->data, decoded->length);
    return json_stringn_nocheck(text.data, text.length);
}

static void add_format(reading *self, const format *as, json_t *given, json_t *result,
                       json_t *artifacts)
{
    GB_AUTO_BUFFER decoded = {0};
    const char *data = json_string_value(given);
    size_t size = json_string_length(given);
    if (!size)
        return;
    if (as->kind == BASE64) {
        if (!gb_decode_base64(data, size, &decoded) || !decoded.length) {
            self->truncated = true;
            return;
        }
        data = decoded.data;
        size = decoded.length;
    }
    size_t most = GB_MIN(as->kind == BASE64 ? IMAGE_BYTES_MAX : TEXT_BYTES_MAX, self->room);
    most = GB_MAX(most, SMALL_BYTES);
    size_t values = self->json_values + (as->kind == JSON ? gb_count_values(data, size) : 0);
    json_t *value =
        size <= most && values <= JSON_VALUES_MAX ? inline_value(as, given, &decoded) : NULL;
    if (value) {
        self->json_values = values;
        self->room -= GB_MIN(size, self->room);
        json_object_set_new(result, as->name, value);
        return;
    }
    GB_AUTO_FREE char *filename =
        gb_format("result-%zu.%s", json_array_size(self->results) + 1, as->extension);
    json_t *ref = self->store(self->context, filename, as->media_type, data, size);
    self->truncated |= !ref;
    if (ref)
        json_object_set_new(artifacts, as->name, ref);
    if (as == formats) {
        GB_AUTO_FREE char *note =
            ref ? gb_format(GB_OVERFLOW_NOTE, gb_member_text(ref, "artifact_id"))
                : gb_copy_string("not kept");
        self->room -= GB_MIN(most, self->room);
        json_object_set_new(result, as->name, excerpt_of(given, most, note));
    }
}

static void add_result(reading *self, const json_t *given)
{
    if (json_array_size(self->results) == GB_RESULTS_MAX) {
        self->truncated = true;
        return;
    }
    json_auto_t *result = json_object(), *artifacts = json_object();
    for (size_t i = 0; i < GB_COUNT(formats); i++)
        add_format(self, &formats[i], json_object_get(given, formats[i].name), result, artifacts);
    if (json_object_size(artifacts))
        json_object_set(result, "artifacts", artifacts);
    if (!json_object_size(result))
        return;
    json_object_set_new(result, "is_main", json_boolean(gb_member_flag(given, "is_main")));
    json_array_append(self->results, result);
}

static void set_error(reading *self, const json_t *given)
{
    json_decref(self->error);
    self->error = json_object();
    for (const gb_field *field = gb_cell_error_fields; field->name; field++)
        json_object_set_new(
            self->error, field->name,
            excerpt_of(json_object_get(given, field->name), ERROR_BYTES_MAX, "not kept"));
}

static void read_line(reading *self, const char *line, size_t size)
{
    json_auto_t *message = NULL;
    gb_error err;
    bool parsed = gb_parse_request(line, size, &message, &err);
    if (parsed && json_is_object(json_object_get(message, "result")))
        add_result(self, json_object_get(message, "result"));
    else if (parsed && json_is_object(json_object_get(message, "error")))
        set_error(self, json_object_get(message, "error"));
    else
        self->truncated = true;
}

json_t *gb_report_read(const char *report, size_t size, gb_result_store *store, void *context)
{
    reading self = {store, context, json_array(), json_null(), .room = CALL_BYTES_MAX};
    size_t at = 0;
    for (size_t lines = 0; at < size && lines < LINES_MAX; lines++) {
        const char *end = memchr(report + at, '\n', size - at);
        size_t length = end ? (size_t)(end - report) - at : size - at;
        if (length)
            read_line(&self, report + at, length);
        at += length + 1;
    }
    return json_pack("{s:o, s:b, s:o}", "results", self.results, "results_truncated",
                     self.truncated || at < size, "error", self.error);
}
