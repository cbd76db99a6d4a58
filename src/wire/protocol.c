#include "wire/protocol.h"

#include "base/error.h"
#include "base/json.h"
#include "wire/snapshots.h"

#include <string.h>

void gb_wire_put(gb_link *link, uint8_t kind, json_t *message)
{
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, message);
    json_decref(message);
    gb_link_put(link, kind, 0, text.data, text.length);
}

void gb_wire_put_error(gb_link *link, const gb_error *error)
{
    gb_wire_put(link, GB_WIRE_ERROR,
                json_pack("{s:s, s:o}", "code", gb_status_name(error->status), "message",
                          gb_json_text(error->message, strlen(error->message))));
}

bool gb_wire_open(const gb_frame *frame, uint8_t kind, json_t **message, gb_error *err)
{
    json_auto_t *parsed = NULL;
    if ((frame->kind != kind && frame->kind != GB_WIRE_ERROR) ||
        !gb_json_parse(frame->data, frame->size, &parsed, err))
        return GB_FAIL(err, GB_INTERNAL, "a frame of kind %d breaks the executor's protocol",
                       frame->kind);
    if (frame->kind == GB_WIRE_ERROR) {
        const char *code = gb_json_string(json_object_get(parsed, "code"));
        const char *text = gb_json_string(json_object_get(parsed, "message"));
        gb_status status = gb_status_from_name(code ? code : "");
        /* A worker acts on that one, and expects an approval of its own to go with it. */
        return GB_FAIL(err, status == GB_APPROVAL_REQUIRED ? GB_INTERNAL : status, "%s",
                       text ? text : "no reason");
    }
    *message = GB_TAKE(parsed);
    return true;
}

bool gb_wire_await(gb_link *link, int64_t deadline, gb_frame *frame, gb_error *err)
{
    return gb_link_await(link, frame, deadline) ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the executor %s: try again",
                   link->ended ? "hung up" : "did not answer in time");
}

bool gb_wire_expect(gb_link *link, uint8_t kind, int64_t deadline, json_t **message, gb_error *err)
{
    gb_frame frame;
    return gb_wire_await(link, deadline, &frame, err) && gb_wire_open(&frame, kind, message, err);
}

json_t *gb_wire_features(void)
{
    return json_pack("[sssss]", GB_FEATURE_PROCESSES, GB_FEATURE_RUN_GRANT, GB_FEATURE_SNAPSHOTS,
                     GB_FEATURE_ROOT, GB_FEATURE_CELLS);
}

bool gb_wire_has_feature(const json_t *features, const char *name)
{
    for (size_t i = 0; i < json_array_size(features); i++) {
        const char *feature = gb_json_string(json_array_get(features, i));
        if (feature && strcmp(feature, name) == 0)
            return true;
    }
    return false;
}
