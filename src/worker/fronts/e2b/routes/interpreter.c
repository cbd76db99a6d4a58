/* The code interpreter. Its contexts are those of sandbox.run_code, and its reply is a line of JSON
 * for each thing that a cell puts out. */
#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/text.h"
#include "worker/calls/tool.h"
#include "worker/common/artifacts.h"
#include "worker/fronts/e2b/accounts.h"
#include "worker/fronts/e2b/replies.h"

#include <string.h>

#define DEFAULT_ID "default"
#define CONTEXTS_MAX 64 /* that are remembered; fewer can live at once */
#define KEEPALIVE "{\"type\":\"keepalive\"}\n"
#define CHARACTER_BYTES_MAX 4

/* print() writes each of its arguments by itself, and frameworks put a newline between messages. So
 * the start of a line waits for its end, up to this time and size. */
#define LINE_WAIT_MS 250
#define LINE_BYTES_MAX (16 * 1024)

static const struct {
    const char *name, *language, *exit;
} languages[] = {
    {"python", "python", "exit()"},
    {"javascript", "javascript", "process.exit()"},
    {"js", "javascript", "process.exit()"},
    {"bash", "bash", "exit"},
};

static bool find_language(const char *name, size_t *index, gb_error *err)
{
    for (*index = 0; *index < GB_COUNT(languages); ++*index)
        if (!name || strcasecmp(languages[*index].name, name) == 0)
            return true;
    return GB_FAIL(err, GB_BAD_REQUEST,
                   "Glovebox has no interpreter for %.40s: choose python, javascript or bash",
                   name);
}

static bool new_context(const gb_e2b_actor *actor, const char *id, const json_t *asked,
                        json_t **context, gb_error *err)
{
    GB_AUTO_FREE char *directory = gb_e2b_actor_path(actor, gb_member_text(asked, "cwd"));
    size_t index;
    if (!find_language(gb_member_text(asked, "language"), &index, err))
        return false;
    *context = json_pack("{s:s, s:s, s:s}", "id", id, "language", languages[index].language, "cwd",
                         directory);
    return true;
}

/* Python's default context comes first. */
static bool read_contexts(const gb_e2b_actor *actor, json_t **contexts, gb_error *err)
{
    json_t *usual = NULL;
    return gb_e2b_contexts_list(actor->request->worker->db, actor->caller.run_id, contexts, err) &&
           new_context(actor, DEFAULT_ID, NULL, &usual, err) &&
           json_array_insert_new(*contexts, 0, usual) == 0;
}

static bool find_context(const gb_e2b_actor *actor, const char *id, json_t **context, gb_error *err)
{
    json_auto_t *all = NULL;
    if (!read_contexts(actor, &all, err))
        return false;
    for (size_t i = 0; i < json_array_size(all); i++)
        if (strcmp(gb_member_text(json_array_get(all, i), "id"), id) == 0) {
            *context = json_incref(json_array_get(all, i));
            return true;
        }
    return GB_FAIL(err, GB_NOT_FOUND, "the context was not found");
}

/* Takes `more`, which are arguments of the tool. */
static bool run_cell(const gb_e2b_actor *actor, const json_t *context, json_t *more,
                     json_t **result, gb_error *err)
{
    json_auto_t *arguments = more;
    json_object_update_new(arguments,
                           json_pack("{s:s, s:s, s:s}", "language",
                                     gb_member_text(context, "language"), "context",
                                     gb_member_text(context, "id"), "on_output_limit", "truncate"));
    gb_caller caller = actor->caller;
    caller.user = actor->user;
    caller.directory = gb_member_text(context, "cwd");
    return gb_tool_call(actor->request->worker, &caller, "sandbox.run_code", arguments, result,
                        err);
}

static bool start_context(const gb_e2b_actor *actor, const json_t *context, gb_error *err)
{
    json_auto_t *result = NULL;
    return run_cell(actor, context, json_pack("{s:s, s:b}", "code", "", "restart", true), &result,
                    err) &&
           (json_is_null(json_object_get(result, "error")) ||
            GB_FAIL(err, GB_EXECUTION_REJECTED, "the interpreter did not start: %.600s",
                    gb_member_text(result, "stderr")));
}

static bool create(gb_http_request *request, gb_error *err)
{
    GB_AUTO_E2B_ACTOR actor = {0};
    json_auto_t *all = NULL, *context = NULL;
    char id[GB_ID_SIZE];
    gb_new_id(id);
    if (!gb_e2b_actor_open(request, &actor, err) || !read_contexts(&actor, &all, err))
        return false;
    if (json_array_size(all) > CONTEXTS_MAX)
        return GB_FAIL(err, GB_QUOTA_EXCEEDED, "the sandbox has %d contexts: remove one",
                       CONTEXTS_MAX);
    return new_context(&actor, id, request->body, &context, err) &&
           start_context(&actor, context, err) &&
           (gb_e2b_contexts_add(request->worker->db, actor.caller.run_id, context, err) ||
            gb_e2b_fail_after_acting(err)) &&
           gb_reply_json(request, GB_TAKE(context));
}

static bool list(gb_http_request *request, gb_error *err)
{
    GB_AUTO_E2B_ACTOR actor = {0};
    json_auto_t *all = NULL;
    return gb_e2b_actor_open(request, &actor, err) && read_contexts(&actor, &all, err) &&
           gb_reply_json(request, GB_TAKE(all));
}

static bool restart(gb_http_request *request, gb_error *err)
{
    GB_AUTO_E2B_ACTOR actor = {0};
    json_auto_t *context = NULL;
    return gb_e2b_actor_open(request, &actor, err) &&
           find_context(&actor, request->parameters[0], &context, err) &&
           start_context(&actor, context, err) && gb_e2b_reply_empty(request);
}

/* The restart ends all that it started. One that cannot get room to restart has ended already. */
static bool remove_context(gb_http_request *request, gb_error *err)
{
    GB_AUTO_E2B_ACTOR actor = {0};
    json_auto_t *context = NULL, *result = NULL;
    size_t index;
    return gb_e2b_actor_open(request, &actor, err) &&
           find_context(&actor, request->parameters[0], &context, err) &&
           find_language(gb_member_text(context, "language"), &index, err) &&
           (run_cell(&actor, context,
                     json_pack("{s:s, s:b}", "code", languages[index].exit, "restart", true),
                     &result, err) ||
            err->status == GB_QUOTA_EXCEEDED) &&
           gb_e2b_contexts_remove(request->worker->db, actor.caller.run_id, request->parameters[0],
                                  err) &&
           gb_e2b_reply_empty(request);
}

/* Takes `content`. */
static gb_buffer make_line(const char *type, json_t *content)
{
    gb_buffer line = {0};
    json_object_set_new(content, "type", json_string(type));
    size_t size = json_dumpb(content, NULL, 0, JSON_COMPACT | JSON_ENSURE_ASCII);
    /* Python's client also takes some characters beyond ASCII for the end of a line. */
    gb_buffer_commit(&line, json_dumpb(content, gb_buffer_reserve(&line, size), size,
                                       JSON_COMPACT | JSON_ENSURE_ASCII));
    gb_buffer_append_text(&line, "\n");
    json_decref(content);
    return line;
}

/* Takes `content`. */
static bool send_line(gb_event_stream *stream, const char *type, json_t *content)
{
    GB_AUTO_BUFFER line = make_line(type, content);
    return gb_event_stream_write(stream, &line);
}

static gb_buffer make_text(gb_stream which, const char *text, size_t size)
{
    return make_line(which == GB_STDOUT ? "stdout" : "stderr",
                     json_pack("{s:o, s:I}", "text", gb_json_text(text, size), "timestamp",
                               (json_int_t)gb_wall_ms() * 1000000));
}

static bool send_text(gb_event_stream *stream, gb_stream which, const char *text, size_t size)
{
    if (!size)
        return true;
    GB_AUTO_BUFFER line = make_text(which, text, size);
    return gb_event_stream_write(stream, &line);
}

static void send_error(gb_event_stream *stream, const char *name, const char *value)
{
    send_line(stream, "error",
              json_pack("{s:s, s:o, s:s}", "name", name, "value",
                        gb_json_text(value, strlen(value)), "traceback", ""));
}

/* What is held of stdout or of stderr: the start of a line, or only of a character. */
typedef struct unfinished {
    gb_buffer bytes;
    size_t deferred; /* how many of them the stream's deferred message has */
    int64_t due;
} unfinished;

typedef struct output {
    gb_event_stream *stream;
    unfinished held[2];
} output;

static void start_output(void *context)
{
    gb_event_stream_open(((output *)context)->stream);
}

static size_t whole_characters(const gb_buffer *text)
{
    size_t last = text->length - 1;
    while (last && text->length - last < CHARACTER_BYTES_MAX && (text->data[last] & 0xc0) == 0x80)
        last--;
    bool is_open =
        (text->data[last] & 0xc0) == 0xc0 && !gb_is_utf8(text->data + last, text->length - last);
    return is_open ? last : text->length;
}

/* Forgets the deferred text if it has gone out by itself. */
static void withdraw(output *self)
{
    if (gb_event_stream_withdraw(self->stream))
        return;
    for (unfinished *each = self->held; each < self->held + GB_COUNT(self->held); each++) {
        if (each->deferred)
            gb_buffer_consume(&each->bytes, each->deferred);
        each->deferred = 0;
    }
}

static bool send_held(output *self, gb_stream which, size_t size)
{
    unfinished *held = &self->held[which != GB_STDOUT];
    if (!size)
        return true;
    bool sent = send_text(self->stream, which, held->bytes.data, size);
    gb_buffer_consume(&held->bytes, size);
    held->deferred = 0;
    return sent;
}

static bool send_output(void *context, gb_stream which, const void *data, size_t size)
{
    output *self = context;
    unfinished *held = &self->held[which != GB_STDOUT], *other = &self->held[which == GB_STDOUT];
    if (!size)
        return true;
    withdraw(self);
    gb_buffer_append(&held->bytes, data, size);
    size_t whole = whole_characters(&held->bytes);
    const char *newline = memrchr(held->bytes.data, '\n', whole);
    size_t ready = newline ? (size_t)(newline + 1 - held->bytes.data) : 0;
    if (ready || !held->deferred)
        held->due = gb_now_ms() + LINE_WAIT_MS;
    if (whole - ready > LINE_BYTES_MAX || gb_now_ms() >= held->due)
        ready = whole;
    if (!send_held(self, which == GB_STDOUT ? GB_STDERR : GB_STDOUT, other->deferred) ||
        !send_held(self, which, ready))
        return false;
    if ((held->deferred = whole - ready)) {
        gb_buffer line = make_text(which, held->bytes.data, held->deferred);
        gb_event_stream_defer(self->stream, &line, held->due);
    }
    return true;
}

static void finish_output(output *self)
{
    withdraw(self);
    for (size_t i = 0; i < GB_COUNT(self->held); i++) {
        send_held(self, i ? GB_STDERR : GB_STDOUT, self->held[i].bytes.length);
        gb_buffer_release(&self->held[i].bytes);
    }
}

static bool read_artifact(const gb_http_request *request, const json_t *ref, gb_buffer *bytes,
                          gb_error *err)
{
    gb_artifacts *artifacts = request->worker->artifacts;
    gb_artifact artifact;
    GB_AUTO(gb_artifact_reader) *reader = NULL;
    if (!gb_artifacts_find(artifacts, request->principal.tenant_id,
                           gb_member_text(ref, "artifact_id"), &artifact, err) ||
        !gb_artifacts_read(artifacts, &artifact, 0, artifact.ref.size_bytes, &reader, err))
        return false;
    for (size_t left, got = 0; (left = artifact.ref.size_bytes - bytes->length);
         gb_buffer_commit(bytes, got))
        if (!gb_artifact_reader_read(reader, gb_buffer_reserve(bytes, left), left, &got, err))
            return false;
    return true;
}

/* Clients know nothing of artifacts, so a format that became one is put back. */
static bool restore_format(const gb_http_request *request, json_t *shown, const char *format,
                           const json_t *ref, gb_error *err)
{
    GB_AUTO_BUFFER bytes = {0};
    GB_AUTO_BUFFER encoded = {0};
    json_t *value = NULL;
    if (!read_artifact(request, ref, &bytes, err))
        return false;
    if (strcmp(format, "png") == 0 || strcmp(format, "jpeg") == 0 || strcmp(format, "pdf") == 0)
        gb_append_base64(&encoded, bytes.data, bytes.length);
    const gb_buffer *text = encoded.length ? &encoded : &bytes;
    if (strcmp(format, "json") == 0)
        gb_parse_request(text->data, text->length, &value, err); /* or else only its text is left */
    else
        value = gb_json_text(text->data, text->length);
    json_object_set_new(shown, format, value);
    return true;
}

/* E2B's service gives a string's text without its quotes. */
static void unquote(json_t *shown)
{
    const json_t *value = json_object_get(shown, "text");
    const char *text = json_string_value(value);
    size_t length = json_string_length(value);
    if (length >= 2 && (*text == '\'' || *text == '"') && text[length - 1] == *text)
        json_object_set_new(shown, "text", json_stringn(text + 1, length - 2));
}

static bool send_results(const gb_http_request *request, gb_event_stream *stream,
                         const json_t *results, gb_error *err)
{
    for (size_t i = 0; i < json_array_size(results); i++) {
        json_auto_t *shown = json_copy(json_array_get(results, i));
        json_t *refs = json_object_get(shown, "artifacts");
        for (void *at = json_object_iter(refs); at; at = json_object_iter_next(refs, at))
            if (!restore_format(request, shown, json_object_iter_key(at),
                                json_object_iter_value(at), err))
                return false;
        json_object_set_new(shown, "is_main_result",
                            json_boolean(gb_member_flag(shown, "is_main")));
        json_object_del(shown, "is_main");
        json_object_del(shown, "artifacts");
        unquote(shown);
        send_line(stream, "result", GB_TAKE(shown));
    }
    return true;
}

static void send_outcome(gb_event_stream *stream, const json_t *result)
{
    json_t *error = json_object_get(result, "error");
    uint64_t code = gb_member_number(result, "exit_code", 0);
    GB_AUTO_FREE char *kill = gb_e2b_describe_kill(result);
    GB_AUTO_FREE char *events = gb_e2b_describe_events(result, code != 0);
    GB_AUTO_FREE char *notices =
        gb_format("%s%s", events,
                  gb_member_flag(result, "results_truncated")
                      ? "glovebox: some results were past the limits, and are left out\n"
                      : "");
    GB_AUTO_FREE char *status = gb_format("%u", (unsigned)code);
    send_text(stream, GB_STDERR, notices, strlen(notices));
    if (kill)
        send_error(stream, "Killed", kill);
    else if (json_is_object(error))
        send_line(stream, "error", json_incref(error));
    else if (code)
        send_error(stream, "ExitStatus", status);
    send_line(stream, "end_of_execution", json_object());
}

static bool run_streamed(gb_http_request *request, const gb_caller *plain, gb_event_stream *stream,
                         gb_error *err)
{
    (void)plain;
    const json_t *body = request->body;
    const char *id = gb_member_text(body, "context_id");
    GB_AUTO_E2B_ACTOR actor = {0};
    json_auto_t *context = NULL, *result = NULL;
    if (!gb_e2b_actor_open(request, &actor, err) ||
        !(id ? find_context(&actor, id, &context, err)
             : new_context(&actor, DEFAULT_ID, body, &context, err)))
        return false;
    output self = {.stream = stream};
    gb_output_sink sink = {&self, start_output, send_output};
    actor.caller.sink = &sink;
    bool done = run_cell(&actor, context,
                         json_pack("{s:O, s:O*}", "code", json_object_get(body, "code"), "env",
                                   json_object_get(body, "env_vars")),
                         &result, err);
    finish_output(&self);
    if (!done)
        return false;
    if (!send_results(request, stream, json_object_get(result, "results"), err))
        return gb_e2b_fail_after_acting(err);
    send_outcome(stream, result);
    return true;
}

static void send_failure(gb_http_request *request, gb_event_stream *stream, const gb_error *err)
{
    GB_AUTO_FREE char *message = gb_e2b_failure_message(request, err);
    send_error(stream, "SandboxError", message);
}

static bool execute(gb_http_request *request, gb_error *err)
{
    static const gb_stream_format lines = {"application/x-ndjson", KEEPALIVE, sizeof KEEPALIVE - 1,
                                           send_failure, LINE_WAIT_MS};
    return gb_reply_messages(request, &lines, GB_NEVER, run_streamed, err);
}

static const gb_field execute_fields[] = {
    {"code", .type = GB_STRING},
    {"context_id", GB_STRING, .optional = true},
    {"language", GB_STRING, .optional = true},
    {"env_vars", GB_OBJECT, .optional = true},
    {0},
};

static const gb_field context_fields[] = {
    {"language", GB_STRING, .optional = true},
    {"cwd", GB_STRING, .optional = true, .maximum = PATH_MAX - 1},
    {0},
};

#define CONTEXTS .credential = GB_E2B_CONTEXTS

const gb_route gb_e2b_routes_interpreter[] = {
    {"POST", "/execute", "e2bExecute", .credential = GB_E2B_EXECUTE, .body = execute_fields,
     .handle = execute},
    {"POST", "/contexts", "e2bCreateContext", CONTEXTS, .body = context_fields, .handle = create},
    {"GET", "/contexts", "e2bListContexts", CONTEXTS, .handle = list},
    {"POST", "/contexts/{id}/restart", "e2bRestartContext", CONTEXTS, .handle = restart},
    {"DELETE", "/contexts/{id}", "e2bRemoveContext", CONTEXTS, .handle = remove_context},
    {0},
};
