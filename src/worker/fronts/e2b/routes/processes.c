/* Commands and terminals, each of which is a process of the run. Clients name one by its pid. */
#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "worker/calls/tool.h"
#include "worker/egress/followers.h"
#include "worker/fronts/e2b/accounts.h"
#include "worker/fronts/e2b/follow.h"
#include "worker/fronts/e2b/parse.h"

#include <string.h>

#define SERVICE "process.Process"
#define INPUT_PIECE_BYTES (1024 * 1024)

// clang-format off
#define OBJECT_OF(name, is_optional, ...)                                                          \
    {name, GB_OBJECT, .optional = (is_optional), .members = (const gb_field[]){__VA_ARGS__, {0}}}
#define SELECTOR_FIELD                                                                             \
    OBJECT_OF("process", false, {"tag", GB_STRING, .optional = true},                              \
              {"pid", GB_INTEGER, .optional = true})
#define PTY_FIELD(is_optional)                                                                     \
    OBJECT_OF("pty", is_optional,                                                                  \
              OBJECT_OF("size", false, {"cols", GB_INTEGER, .minimum = 1, .maximum = UINT16_MAX},  \
                        {"rows", GB_INTEGER, .minimum = 1, .maximum = UINT16_MAX}))
#define INPUT_FIELD                                                                                \
    OBJECT_OF("input", true, {"stdin", GB_STRING, .optional = true},                               \
              {"pty", GB_STRING, .optional = true})
// clang-format on

static const gb_field text_element = {.type = GB_STRING};
static const char *const signals[] = {"SIGNAL_SIGKILL", "SIGNAL_SIGTERM", NULL};

static const gb_field config_fields[] = {
    {"cmd", .type = GB_STRING},
    {"args", GB_ARRAY, .optional = true, .element = &text_element},
    {"envs", GB_OBJECT, .optional = true, .element = &text_element},
    {"cwd", GB_STRING, .optional = true, .maximum = PATH_MAX - 1},
    {0},
};
static const gb_field start_fields[] = {
    {"process", GB_OBJECT, .members = config_fields},
    {"stdin", GB_BOOLEAN, .optional = true},
    PTY_FIELD(true),
    {0},
};
static const gb_field selector_fields[] = {SELECTOR_FIELD, {0}};
static const gb_field input_fields[] = {SELECTOR_FIELD, INPUT_FIELD, {0}};
static const gb_field update_fields[] = {SELECTOR_FIELD, PTY_FIELD(false), {0}};
static const gb_field signal_fields[] = {
    SELECTOR_FIELD, {"signal", GB_STRING, .choices = signals}, {0}};
static const gb_field streamed_fields[] = {
    {"start", GB_OBJECT, .optional = true, .members = selector_fields},
    OBJECT_OF("data", true, INPUT_FIELD),
    {0},
};

/* Takes the arguments. `result` may be NULL. */
static bool call(gb_http_request *request, const char *tool, json_t *arguments, json_t **result,
                 gb_error *err)
{
    json_auto_t *given = arguments, *unwanted = NULL;
    gb_caller caller;
    return gb_e2b_caller(request, &caller, err) &&
           gb_tool_call(request->worker, &caller, tool, given, result ? result : &unwanted, err);
}

static bool is_running(const json_t *process)
{
    return strcmp(gb_member_text(process, "state"), gb_process_states[false]) == 0;
}

/* A pid may have been used before, so the newest counts. */
static bool find(gb_http_request *request, const json_t *message, bool must_run,
                 char id[GB_ID_SIZE], gb_error *err)
{
    const json_t *selector = json_object_get(message, "process");
    json_auto_t *listed = NULL;
    if (json_object_get(selector, "tag")) {
        gb_error_set(err, GB_BAD_REQUEST,
                     "Glovebox does not find a process by its tag: send its pid");
        return gb_e2b_fail_as(request, "unimplemented");
    }
    if (!call(request, "process.list", json_object(), &listed, err))
        return false;
    const json_t *all = json_object_get(listed, "processes");
    for (size_t i = json_array_size(all); i--;) {
        const json_t *one = json_array_get(all, i);
        if (json_equal(json_object_get(one, "pid"), json_object_get(selector, "pid")) &&
            (!must_run || is_running(one)))
            return gb_set_string(id, GB_ID_SIZE, gb_member_text(one, "process_id"));
    }
    return GB_FAIL(err, GB_NOT_FOUND, "process with pid %" JSON_INTEGER_FORMAT " not found",
                   json_integer_value(json_object_get(selector, "pid")));
}

static json_t *terminal_of(const json_t *message)
{
    const json_t *size = json_object_get(json_object_get(message, "pty"), "size");
    return size ? json_pack("{s:O, s:O}", "columns", json_object_get(size, "cols"), "rows",
                            json_object_get(size, "rows"))
                : NULL;
}

static bool compose(const gb_e2b_actor *actor, json_t **arguments, gb_error *err)
{
    const gb_http_request *request = actor->request;
    const json_t *config = json_object_get(request->body, "process");
    const char *cwd = gb_member_text(config, "cwd");
    GB_AUTO_FREE char *directory = gb_e2b_actor_path(actor, cwd);
    if (cwd && *cwd && !gb_e2b_check_directory(actor, directory, err))
        return err->status == GB_NOT_FOUND &&
               GB_FAIL(err, GB_BAD_REQUEST, "cwd '%.600s' does not exist", directory);
    json_t *command = json_pack("[O]", json_object_get(config, "cmd"));
    json_array_extend(command, json_object_get(config, "args"));
    int64_t deadline = ((const gb_e2b_context *)request->context)->deadline;
    json_t *seconds = deadline == GB_NEVER
                          ? NULL
                          : json_integer(GB_MAX((deadline - gb_now_ms() + 999) / 1000, 1));
    *arguments = json_pack("{s:o, s:o, s:s, s:O*, s:o*, s:o*}", "command", command,
                           "working_directory", gb_json_name(directory), "user", actor->user, "env",
                           json_object_get(config, "envs"), "terminal", terminal_of(request->body),
                           "timeout_seconds", seconds);
    return true;
}

static bool start_and_follow(gb_http_request *request, const gb_caller *plain,
                             gb_event_stream *stream, gb_error *err)
{
    (void)plain;
    GB_AUTO_E2B_ACTOR actor = {0};
    json_auto_t *arguments = NULL, *started = NULL;
    if (!gb_e2b_actor_open(request, &actor, err) || !compose(&actor, &arguments, err))
        return false;
    gb_attachment attachment = {.process = GB_NO_PROCESS_LINK};
    gb_process_link *link = &attachment.process;
    actor.caller.attachment = &attachment;
    bool done = gb_tool_call(request->worker, &actor.caller, GB_PROCESS_START_TOOL, arguments,
                             &started, err);
    if (done && json_is_false(json_object_get(request->body, "stdin")) &&
        !link->process.has_terminal) {
        gb_link_put(&link->link, GB_WIRE_END, 0, NULL, 0);
        gb_link_flush(&link->link);
    }
    done = done && (gb_e2b_follow(request, &actor.caller, gb_member_text(started, "process_id"),
                                  link, stream, err) ||
                    gb_e2b_fail_after_acting(err));
    gb_process_link_release(link);
    return done;
}

static bool start(gb_http_request *request, gb_error *err)
{
    return gb_e2b_reply_stream(request, start_and_follow, err);
}

static bool find_and_follow(gb_http_request *request, const gb_caller *plain,
                            gb_event_stream *stream, gb_error *err)
{
    (void)plain;
    GB_AUTO_PROCESS_LINK link = GB_NO_PROCESS_LINK;
    char id[GB_ID_SIZE];
    gb_caller caller;
    return find(request, request->body, false, id, err) && gb_e2b_caller(request, &caller, err) &&
           gb_e2b_follow(request, &caller, id, &link, stream, err);
}

static bool connect_to(gb_http_request *request, gb_error *err)
{
    return gb_e2b_reply_stream(request, find_and_follow, err);
}

static bool list(gb_http_request *request, gb_error *err)
{
    json_auto_t *listed = NULL;
    if (!call(request, "process.list", json_object(), &listed, err))
        return false;
    const json_t *all = json_object_get(listed, "processes");
    json_t *running = json_array();
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *one = json_array_get(all, i);
        json_t *command = json_object_get(one, "command");
        if (!is_running(one))
            continue;
        json_t *args = json_copy(command);
        json_array_remove(args, 0);
        json_array_append_new(running,
                              json_pack("{s:O, s:{s:O*, s:o}}", "pid", json_object_get(one, "pid"),
                                        "config", "cmd", json_array_get(command, 0), "args", args));
    }
    return gb_reply_json(request, json_pack("{s:o}", "processes", running));
}

static bool write_input(gb_http_request *request, const char *id, const json_t *message,
                        gb_error *err)
{
    const json_t *input = json_object_get(message, "input");
    const char *encoded = gb_member_text(input, json_object_get(input, "pty") ? "pty" : "stdin");
    GB_AUTO_BUFFER bytes = {0};
    if (encoded && !gb_decode_base64(encoded, strlen(encoded), &bytes))
        return GB_FAIL(err, GB_BAD_REQUEST, "input is not base64");
    for (size_t done = 0, size; (size = GB_MIN(bytes.length - done, INPUT_PIECE_BYTES));
         done += size) {
        GB_AUTO_BUFFER piece = {0};
        json_auto_t *written = NULL;
        gb_append_base64(&piece, bytes.data + done, size);
        if (!call(request, "process.write",
                  json_pack("{s:s, s:s}", "process_id", id, "input_base64", piece.data), &written,
                  err))
            return done && gb_e2b_fail_after_acting(err);
        if (gb_member_number(written, "byte_count", 0) < size)
            return GB_FAIL(err, GB_BAD_REQUEST,
                           "the process's stdin is closed, or was never opened");
    }
    return true;
}

static bool send_input(gb_http_request *request, gb_error *err)
{
    char id[GB_ID_SIZE];
    return find(request, request->body, true, id, err) &&
           write_input(request, id, request->body, err) && gb_reply_json(request, json_object());
}

/* Calls a tool on the selected process, with one more argument, which it takes. */
static bool control(gb_http_request *request, const char *tool, const char *name, json_t *value,
                    gb_error *err)
{
    json_auto_t *given = value;
    char id[GB_ID_SIZE];
    return find(request, request->body, true, id, err) &&
           call(request, tool, json_pack("{s:s, s:O}", "process_id", id, name, given), NULL, err) &&
           gb_reply_json(request, json_object());
}

static bool close_input(gb_http_request *request, gb_error *err)
{
    return control(request, "process.write", "end", json_true(), err);
}

static bool resize(gb_http_request *request, gb_error *err)
{
    return control(request, "process.write", "terminal", terminal_of(request->body), err);
}

static bool send_signal(gb_http_request *request, gb_error *err)
{
    const char *name = gb_member_text(request->body, "signal") + strlen("SIGNAL_SIG");
    return control(request, "process.signal", "signal", json_string(name), err);
}

typedef struct streamed_input {
    gb_buffer held;
    char id[GB_ID_SIZE]; /* empty until a message has named the process */
    bool has_written;
} streamed_input;

static void release_streamed(void *state, gb_status outcome)
{
    (void)outcome;
    gb_buffer_release(&((streamed_input *)state)->held);
    free(state);
}

static bool begin_streamed(gb_http_request *request, gb_error *err)
{
    (void)err;
    request->state = gb_alloc(sizeof(streamed_input));
    request->release = release_streamed;
    return true;
}

static bool take_streamed(gb_http_request *request, const gb_e2b_piece *text, gb_error *err)
{
    streamed_input *self = request->state;
    json_auto_t *message = NULL;
    if (!gb_http_admit(request, 1, err) ||
        !gb_e2b_read_message(request, streamed_fields, text->data, text->size, &message, err))
        return false;
    const json_t *named = json_object_get(message, "start"),
                 *data = json_object_get(message, "data");
    if (named && !find(request, named, true, self->id, err))
        return false;
    if (data && !*self->id)
        return GB_FAIL(err, GB_BAD_REQUEST, "the first message must name a process");
    self->has_written |= data != NULL;
    return write_input(request, self->id, data, err);
}

static bool receive_streamed(gb_http_request *request, const char *data, size_t size, gb_error *err)
{
    streamed_input *self = request->state;
    gb_buffer_append(&self->held, data, size);
    for (gb_e2b_piece text; gb_e2b_take_envelope(&self->held, 2 * INPUT_PIECE_BYTES, &text, err);) {
        if (!text.data)
            return true;
        if (!take_streamed(request, &text, err))
            break;
    }
    return self->has_written && gb_e2b_fail_after_acting(err);
}

static bool finish_streamed(gb_http_request *request, gb_error *err)
{
    if (((const streamed_input *)request->state)->held.length)
        return GB_FAIL(err, GB_BAD_REQUEST, "the body stops in the middle of an envelope");
    return gb_e2b_reply_empty_stream(request);
}

const gb_route gb_e2b_routes_processes[] = {
    {GB_E2B_METHOD(SERVICE, Start), GB_E2B_MANY(start_fields), .handle = start},
    {GB_E2B_METHOD(SERVICE, Connect), GB_E2B_MANY(selector_fields), .handle = connect_to},
    {GB_E2B_METHOD(SERVICE, List), GB_E2B_ONE(NULL), .handle = list},
    {GB_E2B_METHOD(SERVICE, SendInput), GB_E2B_ONE(input_fields), .handle = send_input},
    {GB_E2B_METHOD(SERVICE, StreamInput), GB_E2B_MANY(NULL), .begin = begin_streamed,
     .receive = receive_streamed, .handle = finish_streamed},
    {GB_E2B_METHOD(SERVICE, CloseStdin), GB_E2B_ONE(selector_fields), .handle = close_input},
    {GB_E2B_METHOD(SERVICE, SendSignal), GB_E2B_ONE(signal_fields), .handle = send_signal},
    {GB_E2B_METHOD(SERVICE, Update), GB_E2B_ONE(update_fields), .handle = resize},
    {0},
};
