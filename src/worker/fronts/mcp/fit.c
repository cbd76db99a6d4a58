#include "worker/fronts/mcp/fit.h"

#include "base/text.h"
#include "mcp/fold.h"
#include "mcp/messages.h"
#include "worker/calls/excerpt.h"
#include "worker/calls/overflow.h"
#include "worker/fronts/mcp/resources.h"

#include <stdio.h>
#include <string.h>

#define WEIGHT_MAX (28 * 1024) /* leaves room for the envelope, links and notes */
#define ROOM_MIN 1024
#define DETAIL_WEIGHT_MIN 2048 /* more than any member with a fixed shape takes */
#define LOOKAHEAD 3            /* enough to see where a character ends */

/* A member of the result that holds text, and the bytes that it was made from. */
typedef struct passage {
    const char *name;
    gb_buffer bytes;
    gb_overflow kept;
} passage;

typedef struct fitting {
    gb_worker *worker;
    const gb_run *run;
    bool base64;
    json_t *result;
    json_t *whole; /* the result's members before any cut */
    passage out, errors, text;
} fitting;

static void release(fitting *f)
{
    json_decref(f->whole);
    gb_buffer_release(&f->out.bytes);
    gb_buffer_release(&f->errors.bytes);
    gb_buffer_release(&f->text.bytes);
}

/* The member may itself be an excerpt, so the bytes come from the artifact `ref` if it has one. */
static void load(const fitting *f, passage *p, const json_t *ref, uint64_t offset, uint64_t length)
{
    const char *id = gb_member_text(ref, "artifact_id");
    const json_t *member = json_object_get(f->result, p->name);
    gb_error err;
    if (!json_is_string(member))
        return;
    if (id) {
        snprintf(p->kept.note, sizeof p->kept.note, GB_OVERFLOW_NOTE, id);
        if (gb_mcp_read_artifact(f->worker, f->run->tenant_id, id, offset, length, &p->bytes, &err))
            return;
        gb_buffer_release(&p->bytes);
    }
    const char *text = json_string_value(member);
    if (!f->base64 || !gb_decode_base64(text, json_string_length(member), &p->bytes))
        gb_buffer_append(&p->bytes, text, json_string_length(member));
}

static void load_passages(fitting *f)
{
    const json_t *streams = json_object_get(f->result, "output_artifacts");
    load(f, &f->out, json_object_get(streams, "stdout"), 0, UINT64_MAX);
    load(f, &f->errors, json_object_get(streams, "stderr"), 0, UINT64_MAX);
    f->text.name = json_object_get(f->result, "body") ? "body" : "content";
    if (!json_object_get(f->result, "offset")) {
        load(f, &f->text, NULL, 0, 0);
        return;
    }
    uint64_t start = gb_member_number(f->result, "offset", 0);
    uint64_t end = gb_member_number(f->result, "next_offset", UINT64_MAX);
    load(f, &f->text, f->result, start, GB_MIN(end - start, WEIGHT_MAX + LOOKAHEAD));
}

/* Keeps the passage as an artifact, which `holder` then names as `member`, unless it names one. */
static void keep(const fitting *f, passage *p, json_t *holder, const char *member)
{
    if (*p->kept.note || json_is_object(json_object_get(holder, member)))
        return;
    gb_output output = {.data = p->bytes.data, .length = p->bytes.length};
    p->kept = gb_keep_overflow(f->worker, f->run, p->name, &output, 0);
    json_object_set_new(holder, member, GB_TAKE(p->kept.ref));
}

static void cut_stream(const fitting *f, passage *p, const char *flag, size_t share)
{
    if (p->bytes.length <= share)
        return;
    /* An excerpt with no artifact means that keeping the whole has failed already. */
    if (!*p->kept.note && gb_member_flag(f->whole, flag) &&
        memmem(p->bytes.data, p->bytes.length, GB_OVERFLOW_LOST, strlen(GB_OVERFLOW_LOST)))
        GB_SET_STRING(p->kept.note, "not kept");
    keep(f, p, json_object_get(f->result, "output_artifacts"), p->name);
    gb_output output = {.data = p->bytes.data, .length = p->bytes.length};
    json_object_set_new(f->result, p->name, gb_excerpt(&output, share, p->kept.note, f->base64));
    json_object_set_new(f->result, flag, json_true());
}

/* Keeps the start of a reply's body, of an artifact's slice or of a file. A file is cut at the end
 * of a line, since its reader goes on by line. */
static void cut_text(fitting *f, size_t room)
{
    const gb_buffer *bytes = &f->text.bytes;
    if (bytes->length <= room)
        return;
    size_t length = gb_utf8_floor(bytes->data, bytes->length, room);
    if (json_object_get(f->result, "body")) {
        keep(f, &f->text, f->result, "artifact");
        json_object_set_new(f->result, "body_truncated", json_true());
    } else if (json_object_get(f->result, "offset")) {
        uint64_t next = gb_member_number(f->result, "offset", 0) + length;
        json_object_set_new(f->result, "next_offset", json_integer((json_int_t)next));
    } else {
        const char *newline = memrchr(bytes->data, '\n', length);
        length = newline ? (size_t)(newline + 1 - bytes->data) : length;
        json_object_set_new(f->result, "truncated", json_true());
    }
    json_object_set_new(f->result, f->text.name, gb_json_text(bytes->data, length));
}

/* As much of a string, an array or an object as weighs at most `room`. */
static json_t *shorten(json_t *value, size_t room)
{
    if (json_is_string(value)) {
        size_t length = json_string_length(value);
        const char *text = json_string_value(value);
        return gb_json_text(text,
                            gb_utf8_floor(text, length, length * room / gb_mcp_weight(value)));
    }
    json_t *kept = json_is_array(value) ? json_array() : json_object();
    for (size_t i = 0, weight = 0; i < json_array_size(value); i++) {
        weight += gb_mcp_weight(json_array_get(value, i)) + 2;
        if (weight > room)
            break;
        json_array_append(kept, json_array_get(value, i));
    }
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        json_auto_t *member =
            json_pack("{s:O}", json_object_iter_key(at), json_object_iter_value(at));
        size_t weight = gb_mcp_weight(member);
        if (weight <= room) {
            json_object_update(kept, member);
            room -= weight;
        }
    }
    return kept;
}

/* Cuts the members that have no rule of their own, such as headers, and names them. */
static void cut_details(json_t *result, json_t *whole, size_t room)
{
    static const char *const ruled[] = {"stdout",        "stderr",  "content", "body", "entries",
                                        "files_changed", "message", "results", "error"};
    json_auto_t *names = json_array();
    for (void *at = json_object_iter(whole); at; at = json_object_iter_next(whole, at)) {
        const char *name = json_object_iter_key(at);
        bool spared = false;
        for (size_t i = 0; i < GB_COUNT(ruled); i++)
            spared |= strcmp(ruled[i], name) == 0;
        if (spared || gb_mcp_weight(json_object_iter_value(at)) <= room)
            continue;
        json_object_set_new(result, name, shorten(json_object_iter_value(at), room));
        json_array_append_new(names, json_string(name));
    }
    if (json_array_size(names))
        json_object_set(result, "shortened", names);
}

/* `room` is in bytes of text, each of which weighs at least two. */
static void cut(fitting *f, size_t room)
{
    json_t *changes = json_object_get(f->whole, "files_changed");
    json_t *entries = json_object_get(f->whole, "entries");
    if (changes)
        gb_fold_listing(f->result, "files_changed", "files_changed_truncated", changes, room / 2);
    if (entries)
        gb_fold_listing(f->result, "entries", "truncated", entries, 2 * room);
    cut_details(f->result, f->whole, GB_MAX(room / 2, DETAIL_WEIGHT_MIN));
    if (gb_mcp_weight(f->result) <= WEIGHT_MAX)
        return;
    cut_stream(f, &f->out, "stdout_truncated", gb_excerpt_share(room, f->errors.bytes.length));
    cut_stream(f, &f->errors, "stderr_truncated", gb_excerpt_share(room, f->out.bytes.length));
    cut_text(f, room);
}

void gb_mcp_fit_result(gb_worker *worker, const gb_run *run, bool base64, json_t *result)
{
    if (gb_mcp_weight(result) <= WEIGHT_MAX)
        return;
    GB_CLEANUP(release)
    fitting f = {worker,
                 run,
                 base64,
                 result,
                 json_copy(result),
                 .out.name = "stdout",
                 .errors.name = "stderr"};
    load_passages(&f);
    for (size_t room = WEIGHT_MAX / 2; room >= ROOM_MIN && gb_mcp_weight(result) > WEIGHT_MAX;
         room -= room / 8)
        cut(&f, room);
}

void gb_mcp_fit_error(json_t *error)
{
    json_auto_t *whole = json_copy(error);
    if (gb_mcp_weight(error) > WEIGHT_MAX)
        cut_details(error, whole, WEIGHT_MAX / 4);
}
