#include "wire/codec.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/id.h"
#include "base/json.h"
#include "base/text.h"
#include "wire/protocol.h"

#include <string.h>

#define AUTHORITIES_BYTES_MAX (1280 * 1024)
#define WALL_MS_MAX 253402300799999 /* the end of the year 9999 */

/* Reads fields one after another, and remembers whether any was wrong. */
typedef struct reader {
    json_t *object;
    const char *fault;
} reader;

static bool finish(const reader *from, gb_error *err)
{
    return !from->fault || GB_FAIL(err, GB_EXECUTION_REJECTED,
                                   "a message has a missing or invalid \"%s\"", from->fault);
}

static json_t *number(uint64_t value)
{
    return json_integer((json_int_t)GB_MIN(value, (uint64_t)INT64_MAX));
}

static uint64_t read_number(reader *from, const char *key, uint64_t maximum)
{
    json_t *value = json_object_get(from->object, key);
    json_int_t read = json_integer_value(value);
    if (json_is_integer(value) && read >= 0 && (uint64_t)read <= maximum)
        return (uint64_t)read;
    from->fault = key;
    return 0;
}

/* A flag or a list may be left out, but is never guessed from a value of another type. */
static bool read_flag(reader *from, const char *key)
{
    json_t *value = json_object_get(from->object, key);
    if (value && !json_is_boolean(value))
        from->fault = key;
    return json_is_true(value);
}

static json_t *read_list(reader *from, const char *key)
{
    json_t *value = json_object_get(from->object, key);
    if (value && !json_is_array(value))
        from->fault = key;
    return value;
}

static const char *read_text(reader *from, const char *key)
{
    const char *text = gb_json_string(json_object_get(from->object, key));
    if (!text)
        from->fault = key;
    return text ? text : "";
}

/* Printable ASCII, since it goes into logs and onto terminals. */
static void read_field(reader *from, const char *key, char *field, size_t capacity)
{
    if (!gb_set_string(field, capacity, read_text(from, key)))
        from->fault = key;
    for (const char *at = field; *at; at++)
        if (*at < ' ' || *at > '~')
            from->fault = key;
}

static void read_bytes(reader *from, const char *key, char *field, size_t capacity)
{
    GB_AUTO_FREE char *bytes = gb_unescape_name(read_text(from, key));
    if (!gb_set_string(field, capacity, bytes))
        from->fault = key;
}

/* For free(), or NULL if it was left out. */
static char *read_optional_bytes(reader *from, const char *key)
{
    return json_object_get(from->object, key) ? gb_unescape_name(read_text(from, key)) : NULL;
}

/* Only something in the workspace can be changed or listed, and not its root. */
static bool finish_with_path(reader *from, char **path, gb_error *err)
{
    const char *text = read_text(from, "path");
    if (!*text || strcmp(text, ".") == 0)
        from->fault = "path";
    return finish(from, err) && gb_path_decode(from->object, path, err);
}

static void read_sha256(reader *from, char field[GB_SHA256_SIZE])
{
    read_field(from, "sha256", field, GB_SHA256_SIZE);
    if (*field && !gb_is_sha256(field))
        from->fault = "sha256";
}

static json_t *vector(const char *const *items)
{
    json_t *array = json_array();
    for (; items && *items; items++)
        json_array_append_new(array, gb_json_name(*items));
    return array;
}

static void read_vector(reader *from, const char *key, gb_strings *items)
{
    json_t *array = read_list(from, key);
    for (size_t i = 0; i < json_array_size(array); i++) {
        const char *text = gb_json_string(json_array_get(array, i));
        if (text)
            gb_strings_adopt(items, gb_unescape_name(text));
        else
            from->fault = key;
    }
}

static json_t *destinations(gb_destination_list list)
{
    json_t *array = json_array();
    for (const gb_destination *item = list.items; item && item < list.items + list.count; item++) {
        json_t *host = gb_json_text(item->host, strnlen(item->host, sizeof item->host));
        json_array_append_new(array, json_pack("{s:o, s:i}", "host", host, "port", item->port));
    }
    return array;
}

static gb_destination_list read_destinations(reader *from, const char *key, gb_destination **items)
{
    json_t *array = read_list(from, key);
    size_t count = json_array_size(array);
    if (count > 4096) {
        from->fault = key;
        count = 0;
    }
    *items = gb_alloc(count * sizeof **items);
    for (size_t i = 0; i < count; i++) {
        reader item = {json_array_get(array, i), NULL};
        read_field(&item, "host", (*items)[i].host, GB_HOST_SIZE);
        (*items)[i].port = (uint16_t)read_number(&item, "port", UINT16_MAX);
        if (item.fault)
            from->fault = key;
    }
    return (gb_destination_list){*items, count};
}

json_t *gb_spec_encode(const gb_spec *spec)
{
    json_t *message =
        json_pack("{s:s, s:s, s:o, s:s, s:o, s:i, s:o, s:o}", "tenant_id", spec->tenant_id,
                  "run_id", spec->run_id, "lease_epoch", number(spec->lease_epoch), "image_digest",
                  spec->image_digest, "environment", vector(spec->environment), "egress_mode",
                  spec->egress.mode, "destinations", destinations(spec->egress.destinations),
                  "package_destinations", destinations(spec->egress.package_destinations));
    for (size_t i = 0; i < GB_LIMIT_COUNT; i++)
        json_object_set_new(message, gb_limit_fields[i].name,
                            number(gb_limit_get(&spec->limits, &gb_limit_fields[i])));
    json_object_set_new(message, "keep", json_boolean(spec->keep));
    json_object_set_new(message, "root", json_boolean(spec->root));
    return message;
}

bool gb_spec_decode(json_t *message, gb_owned_spec *owned, gb_error *err)
{
    reader from = {message, NULL};
    gb_spec *spec = &owned->spec;
    owned->message = json_incref(message);
    spec->size = sizeof *spec;
    spec->tenant_id = read_text(&from, "tenant_id");
    spec->run_id = read_text(&from, "run_id");
    spec->lease_epoch = read_number(&from, "lease_epoch", INT64_MAX);
    spec->image_digest = read_text(&from, "image_digest");
    for (size_t i = 0; i < GB_LIMIT_COUNT; i++)
        gb_limit_set(&spec->limits, &gb_limit_fields[i],
                     read_number(&from, gb_limit_fields[i].name, INT64_MAX));
    spec->keep = read_flag(&from, "keep");
    spec->root = read_flag(&from, "root");
    read_vector(&from, "environment", &owned->environment);
    spec->environment = gb_strings_vector(&owned->environment);
    spec->egress.mode = (gb_egress_mode)read_number(&from, "egress_mode", GB_EGRESS_ALLOWLIST);
    spec->egress.destinations = read_destinations(&from, "destinations", &owned->destinations);
    spec->egress.package_destinations =
        read_destinations(&from, "package_destinations", &owned->package_destinations);
    return finish(&from, err) && gb_spec_check(spec, err);
}

void gb_owned_spec_release(gb_owned_spec *owned)
{
    json_decref(owned->message);
    gb_strings_release(&owned->environment);
    free(owned->destinations);
    free(owned->package_destinations);
    *owned = (gb_owned_spec){0};
}

static json_t *encode_broker(const gb_broker_order *broker)
{
    return json_pack("{s:s, s:s, s:o, s:s}", "id", broker->id, "run_label", broker->run_label,
                     "hosts", destinations(broker->hosts), "authorities",
                     broker->authorities ? broker->authorities : "");
}

static void read_broker(reader *outer, gb_broker_order *broker)
{
    reader from = {json_object_get(outer->object, "broker"), NULL};
    gb_destination *hosts;
    if (!json_is_object(from.object))
        return;
    read_field(&from, "id", broker->id, sizeof broker->id);
    read_field(&from, "run_label", broker->run_label, sizeof broker->run_label);
    broker->hosts = read_destinations(&from, "hosts", &hosts);
    broker->authorities = gb_copy_string(read_text(&from, "authorities"));
    if (from.fault || strlen(broker->authorities) > AUTHORITIES_BYTES_MAX)
        outer->fault = "broker";
}

void gb_broker_order_release(gb_broker_order *order)
{
    free((void *)order->hosts.items);
    free(order->authorities);
    *order = (gb_broker_order){0};
}

json_t *gb_order_encode(const gb_command *command, const gb_execute_options *options)
{
    const gb_bridge_endpoint *bridge = options->bridge;
    const char *socket = bridge ? bridge->sandbox_socket : "";
    // clang-format off
    json_t *message = json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:b, s:b, s:b, s:b, s:b, s:i, s:o, s:o, s:o*, s:o*}",
        "argv", vector(command->argv),
        "environment", vector(command->environment),
        "path", gb_json_name(command->working_directory),
        "timeout_seconds", number(command->timeout_seconds),
        "maximum_output_bytes", number(command->maximum_output_bytes),
        "has_stdin", command->stdin_data || options->stream_stdin || options->shared_stdin,
        "shared_stdin", options->shared_stdin,
        "truncate_output", command->truncate_output,
        "confirms", true,
        "wants_started", options->on_start != NULL,
        "grant", options->grant,
        "bridge_socket", gb_json_name(socket ? socket : GB_DEFAULT_BRIDGE_SOCKET),
        "bridge_token", gb_json_name(bridge ? bridge->token : ""),
        "user", command->user ? gb_json_name(command->user) : NULL,
        "absolute_directory",
            command->absolute_directory ? gb_json_name(command->absolute_directory) : NULL);
    // clang-format on
    if (options->broker)
        json_object_set_new(message, "broker", encode_broker(options->broker));
    return message;
}

void gb_order_add_cell(json_t *order, const gb_cell *cell)
{
    json_object_update_new(order,
                           json_pack("{s:o, s:s, s:b}", "code", gb_json_name(cell->code), "context",
                                     cell->context, "restart_context", cell->restart));
}

static void read_cell(reader *from, gb_order *order)
{
    order->code = gb_unescape_name(read_text(from, "code"));
    if (strlen(order->code) > GB_CELL_CODE_MAX)
        from->fault = "code";
    read_field(from, "context", order->context, sizeof order->context);
    order->restart_context = read_flag(from, "restart_context");
}

bool gb_order_decode(json_t *message, gb_order *order, gb_error *err)
{
    reader from = {message, NULL};
    read_vector(&from, "argv", &order->argv);
    order->timeout_seconds = read_number(&from, "timeout_seconds", INT64_MAX);
    order->maximum_output_bytes = read_number(&from, "maximum_output_bytes", INT64_MAX);
    order->has_stdin = read_flag(&from, "has_stdin");
    order->shared_stdin = read_flag(&from, "shared_stdin");
    order->truncate_output = read_flag(&from, "truncate_output");
    order->wants_started = read_flag(&from, "wants_started");
    order->confirms = read_flag(&from, "confirms");
    read_vector(&from, "environment", &order->environment);
    order->grant = (unsigned)read_number(&from, "grant", GB_GRANT_NETWORK | GB_GRANT_PACKAGES);
    read_broker(&from, &order->broker);
    order->wants_ends = json_object_get(message, "broker");
    read_bytes(&from, "bridge_socket", order->bridge_socket, sizeof order->bridge_socket);
    read_bytes(&from, "bridge_token", order->bridge_token, sizeof order->bridge_token);
    order->user = read_optional_bytes(&from, "user");
    order->absolute_directory = read_optional_bytes(&from, "absolute_directory");
    if (json_object_get(message, "code"))
        read_cell(&from, order);
    gb_command command = {.argv = gb_strings_vector(&order->argv),
                          .user = order->user,
                          .absolute_directory = order->absolute_directory,
                          .maximum_output_bytes = order->maximum_output_bytes,
                          .environment = gb_strings_vector(&order->environment)};
    return finish(&from, err) && gb_path_decode(message, &order->working_directory, err) &&
           gb_command_check(&command, err);
}

void gb_order_release(gb_order *order)
{
    gb_strings_release(&order->argv);
    gb_strings_release(&order->environment);
    free(GB_TAKE(order->working_directory));
    gb_broker_order_release(&order->broker);
    free(GB_TAKE(order->user));
    free(GB_TAKE(order->absolute_directory));
    free(GB_TAKE(order->code));
}

json_t *gb_process_info_encode(const gb_process_info *info)
{
    // clang-format off
    return json_pack(
        "{s:s, s:s, s:o, s:b, s:b, s:b, s:o, s:i, s:i, s:o, s:o, s:o, s:o, s:o}",
        "id", info->id, "label", info->label, "argv", vector(gb_strings_vector(&info->argv)),
        "has_terminal", info->has_terminal, "has_grant", info->has_grant, "ended", info->ended,
        "pid", number(info->pid), "exit_code", info->exit_code, "killed_by", info->killed_by,
        "started_at_ms", number((uint64_t)info->started_at_ms),
        "ended_at_ms", number((uint64_t)info->ended_at_ms),
        "cpu_ms", number(info->cpu_ms), "memory_bytes", number(info->memory_bytes),
        "output_bytes", number(info->output_bytes));
    // clang-format on
}

bool gb_process_info_decode(json_t *message, gb_process_info *info, gb_error *err)
{
    reader from = {message, NULL};
    gb_process_info_release(info);
    read_field(&from, "id", info->id, sizeof info->id);
    read_field(&from, "label", info->label, sizeof info->label);
    read_vector(&from, "argv", &info->argv);
    size_t shown = 0;
    for (size_t i = 0; i < info->argv.count; i++)
        shown += strlen(info->argv.items[i]) + 1;
    if (shown > GB_PROCESS_ARGV_SHOWN_MAX)
        from.fault = "argv";
    if (*info->id && !gb_is_id(info->id))
        from.fault = "id";
    info->has_terminal = read_flag(&from, "has_terminal");
    info->has_grant = read_flag(&from, "has_grant");
    info->ended = read_flag(&from, "ended");
    info->pid = (uint32_t)read_number(&from, "pid", UINT32_MAX);
    info->exit_code = (int)read_number(&from, "exit_code", UINT8_MAX);
    info->killed_by = (gb_kill_reason)read_number(&from, "killed_by", GB_KILL_SERVICE_SHUTDOWN);
    info->started_at_ms = (int64_t)read_number(&from, "started_at_ms", WALL_MS_MAX);
    info->ended_at_ms = (int64_t)read_number(&from, "ended_at_ms", WALL_MS_MAX);
    info->cpu_ms = read_number(&from, "cpu_ms", INT64_MAX);
    info->memory_bytes = read_number(&from, "memory_bytes", INT64_MAX);
    info->output_bytes = read_number(&from, "output_bytes", INT64_MAX);
    return finish(&from, err);
}

void gb_process_info_release(gb_process_info *info)
{
    gb_strings_release(&info->argv);
}

json_t *gb_process_request_encode(const gb_process_request *request)
{
    // clang-format off
    return json_pack(
        "{s:s, s:o, s:o, s:o, s:b, s:b, s:o, s:o, s:o, s:b, s:i}",
        "op", request->op, "id", gb_json_text(request->id, strlen(request->id)),
        "label", gb_json_text(request->label, strlen(request->label)),
        "terminal_size", number(request->terminal_size), "attach", request->attach,
        "kill_on_detach", request->kill_on_detach, "cursor", number(request->cursor),
        "wait_ms", number(request->wait_ms), "max_bytes", number(request->max_bytes),
        "whole_characters", request->whole_characters, "port", request->port);
    // clang-format on
}

bool gb_process_request_decode(json_t *message, gb_process_request *request, gb_error *err)
{
    reader from = {message, NULL};
    read_field(&from, "op", request->op, sizeof request->op);
    read_field(&from, "id", request->id, sizeof request->id);
    read_field(&from, "label", request->label, sizeof request->label);
    if (*request->id && !gb_is_id(request->id))
        from.fault = "id";
    request->terminal_size = (uint32_t)read_number(&from, "terminal_size", UINT32_MAX);
    request->attach = read_flag(&from, "attach");
    request->kill_on_detach = read_flag(&from, "kill_on_detach");
    request->cursor = read_number(&from, "cursor", INT64_MAX);
    request->wait_ms = read_number(&from, "wait_ms", INT32_MAX);
    request->max_bytes = read_number(&from, "max_bytes", GB_PROCESS_OUTPUT_BYTES);
    request->whole_characters = read_flag(&from, "whole_characters");
    request->port = (uint16_t)read_number(&from, "port", UINT16_MAX);
    return finish(&from, err);
}

json_t *gb_handle_encode(const gb_handle *handle)
{
    return json_pack("{s:s, s:s, s:s, s:o, s:o, s:o}", "environment_id", handle->environment_id,
                     "tenant_id", handle->tenant_id, "run_id", handle->run_id, "lease_epoch",
                     number(handle->lease_epoch), "created_at_ms",
                     number((uint64_t)handle->created_at_ms), "expires_at_ms",
                     number((uint64_t)handle->expires_at_ms));
}

bool gb_handle_decode(json_t *message, gb_handle *handle, gb_error *err)
{
    reader from = {message, NULL};
    read_field(&from, "environment_id", handle->environment_id, GB_ID_SIZE);
    read_field(&from, "tenant_id", handle->tenant_id, GB_ID_SIZE);
    read_field(&from, "run_id", handle->run_id, GB_ID_SIZE);
    handle->lease_epoch = read_number(&from, "lease_epoch", INT64_MAX);
    handle->created_at_ms = (int64_t)read_number(&from, "created_at_ms", INT64_MAX);
    handle->expires_at_ms = (int64_t)read_number(&from, "expires_at_ms", INT64_MAX);
    return finish(&from, err) && gb_handle_check(handle, err);
}

json_t *gb_result_encode(const gb_result *result)
{
    json_t *events = json_array();
    for (size_t i = 0; i < result->event_count; i++)
        json_array_append_new(events, json_pack("{s:i, s:s}", "kind", result->events[i].kind,
                                                "message", result->events[i].message));
    // clang-format off
    return json_pack(
        "{s:i, s:i, s:b, s:b, s:b, s:b, s:b, s:o, s:o, s:o, s:o}",
        "exit_code", result->exit_code, "killed_by", result->killed_by,
        "stdout_truncated", result->standard_output.truncated,
        "stderr_truncated", result->standard_error.truncated,
        "stdout_tail_truncated", result->standard_output_tail.truncated,
        "stderr_tail_truncated", result->standard_error_tail.truncated,
        "files_changed_truncated", result->files_changed_truncated,
        "duration_ms", number(result->duration_ms), "cpu_ms", number(result->cpu_ms),
        "memory_peak_bytes", number(result->memory_peak_bytes), "events", events);
    // clang-format on
}

static void read_events(reader *from, gb_result *result)
{
    json_t *events = read_list(from, "events");
    result->event_count = GB_MIN(json_array_size(events), GB_SANDBOX_EVENTS_MAX);
    for (size_t i = 0; i < result->event_count; i++) {
        reader item = {json_array_get(events, i), NULL};
        gb_sandbox_event *event = &result->events[i];
        event->kind = (gb_sandbox_event_kind)read_number(&item, "kind", GB_EVENT_RESTARTED);
        read_field(&item, "message", event->message, sizeof event->message);
        if (item.fault)
            from->fault = "events";
    }
}

bool gb_result_decode(json_t *message, gb_result *result, gb_error *err)
{
    reader from = {message, NULL};
    result->exit_code = (int)read_number(&from, "exit_code", UINT8_MAX);
    result->killed_by = (gb_kill_reason)read_number(&from, "killed_by", GB_KILL_SERVICE_SHUTDOWN);
    result->standard_output.truncated = read_flag(&from, "stdout_truncated");
    result->standard_error.truncated = read_flag(&from, "stderr_truncated");
    result->standard_output_tail.truncated = read_flag(&from, "stdout_tail_truncated");
    result->standard_error_tail.truncated = read_flag(&from, "stderr_tail_truncated");
    read_events(&from, result);
    result->files_changed_truncated = read_flag(&from, "files_changed_truncated");
    result->duration_ms = read_number(&from, "duration_ms", INT64_MAX);
    result->cpu_ms = read_number(&from, "cpu_ms", INT64_MAX);
    result->memory_peak_bytes = read_number(&from, "memory_peak_bytes", INT64_MAX);
    return finish(&from, err);
}

json_t *gb_change_encode(const gb_file_change *change)
{
    return json_pack("{s:o, s:i, s:o, s:s}", "path", gb_json_name(change->path), "change",
                     change->change, "size_bytes", number(change->size_bytes), "sha256",
                     change->sha256);
}

bool gb_change_decode(json_t *message, gb_file_change *change, gb_error *err)
{
    reader from = {message, NULL};
    change->change = (gb_change_kind)read_number(&from, "change", GB_DELETED);
    change->size_bytes = read_number(&from, "size_bytes", INT64_MAX);
    read_sha256(&from, change->sha256);
    return finish_with_path(&from, &change->path, err);
}

json_t *gb_decision_encode(const gb_egress_event *event)
{
    const gb_egress_decision *decision = &event->decision;
    json_t *message =
        json_pack("{s:s, s:i, s:s, s:b, s:s, s:o, s:o}", "host", decision->host, "port",
                  decision->port, "address", decision->address, "allowed", decision->allowed,
                  "reason", decision->reason, "at_ms", number((uint64_t)decision->at_ms),
                  "connection", number(event->traffic.connection));
    if (event->is_end)
        json_object_update_new(message, json_pack("{s:o, s:o}", "sent", number(event->traffic.sent),
                                                  "received", number(event->traffic.received)));
    return message;
}

bool gb_decision_decode(json_t *message, gb_egress_event *event, gb_error *err)
{
    reader from = {message, NULL};
    gb_egress_decision *decision = &event->decision;
    if (json_object_get(message, "connection"))
        event->traffic.connection = read_number(&from, "connection", INT64_MAX);
    event->is_end = json_object_get(message, "sent");
    if (event->is_end) {
        event->traffic.sent = read_number(&from, "sent", INT64_MAX);
        event->traffic.received = read_number(&from, "received", INT64_MAX);
    }
    read_field(&from, "host", decision->host, sizeof decision->host);
    decision->port = (uint16_t)read_number(&from, "port", UINT16_MAX);
    read_field(&from, "address", decision->address, sizeof decision->address);
    decision->allowed = read_flag(&from, "allowed");
    read_field(&from, "reason", decision->reason, sizeof decision->reason);
    decision->at_ms = (int64_t)read_number(&from, "at_ms", INT64_MAX);
    return finish(&from, err);
}

json_t *gb_entry_encode(const gb_entry *entry)
{
    return json_pack("{s:o, s:i, s:o}", "path", gb_json_name(entry->path), "kind", entry->kind,
                     "size_bytes", number(entry->size_bytes));
}

bool gb_entry_decode(json_t *message, gb_entry *entry, gb_error *err)
{
    reader from = {message, NULL};
    entry->kind = (gb_entry_kind)read_number(&from, "kind", GB_ENTRY_OTHER);
    entry->size_bytes = read_number(&from, "size_bytes", INT64_MAX);
    return finish_with_path(&from, &entry->path, err);
}

json_t *gb_file_info_encode(const gb_file_info *info)
{
    return json_pack("{s:o, s:s, s:i, s:o, s:b}", "size_bytes", number(info->size_bytes), "sha256",
                     info->sha256, "provenance", info->provenance, "mode", number(info->mode),
                     "created", info->created);
}

bool gb_file_info_decode(json_t *message, gb_file_info *info, gb_error *err)
{
    reader from = {message, NULL};
    info->size_bytes = read_number(&from, "size_bytes", INT64_MAX);
    read_sha256(&from, info->sha256);
    info->provenance =
        (gb_provenance)read_number(&from, "provenance", GB_PROVENANCE_SANDBOX_WRITTEN);
    info->mode = (uint32_t)read_number(&from, "mode", 07777);
    info->created = read_flag(&from, "created");
    return finish(&from, err);
}

bool gb_path_decode(json_t *message, char **path, gb_error *err)
{
    reader from = {message, NULL};
    GB_AUTO_FREE char *decoded = gb_unescape_name(read_text(&from, "path"));
    if (!finish(&from, err) || !gb_path_check(decoded, strlen(decoded), err))
        return false;
    *path = GB_TAKE(decoded);
    return true;
}
