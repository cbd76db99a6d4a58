#include "wire/codec.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "wire/protocol.h"

#include <string.h>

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

json_t *gb_order_encode(const gb_command *command, const gb_execute_options *options)
{
    const gb_bridge_endpoint *bridge = options->bridge;
    const char *socket = bridge ? bridge->sandbox_socket : "";
    return json_pack("{s:o, s:o, s:o, s:o, s:b, s:i, s:o, s:o}", "argv", vector(command->argv),
                     "path", gb_json_name(command->working_directory), "timeout_seconds",
                     number(command->timeout_seconds), "maximum_output_bytes",
                     number(command->maximum_output_bytes), "has_stdin",
                     command->stdin_data || options->stream_stdin, "grant", options->grant,
                     "bridge_socket", gb_json_name(socket ? socket : GB_DEFAULT_BRIDGE_SOCKET),
                     "bridge_token", gb_json_name(bridge ? bridge->token : ""));
}

bool gb_order_decode(json_t *message, gb_order *order, gb_error *err)
{
    reader from = {message, NULL};
    read_vector(&from, "argv", &order->argv);
    order->timeout_seconds = read_number(&from, "timeout_seconds", INT64_MAX);
    order->maximum_output_bytes = read_number(&from, "maximum_output_bytes", INT64_MAX);
    order->has_stdin = read_flag(&from, "has_stdin");
    order->grant = (unsigned)read_number(&from, "grant", GB_GRANT_NETWORK | GB_GRANT_PACKAGES);
    read_bytes(&from, "bridge_socket", order->bridge_socket, sizeof order->bridge_socket);
    read_bytes(&from, "bridge_token", order->bridge_token, sizeof order->bridge_token);
    gb_command command = {.argv = gb_strings_vector(&order->argv),
                          .maximum_output_bytes = order->maximum_output_bytes};
    return finish(&from, err) && gb_path_decode(message, &order->working_directory, err) &&
           gb_command_check(&command, err);
}

void gb_order_release(gb_order *order)
{
    gb_strings_release(&order->argv);
    free(GB_TAKE(order->working_directory));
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
    return json_pack(
        "{s:i, s:i, s:b, s:b, s:b, s:o, s:o, s:o}", "exit_code", result->exit_code, "killed_by",
        result->killed_by, "stdout_truncated", result->standard_output.truncated,
        "stderr_truncated", result->standard_error.truncated, "files_changed_truncated",
        result->files_changed_truncated, "duration_ms", number(result->duration_ms), "cpu_ms",
        number(result->cpu_ms), "memory_peak_bytes", number(result->memory_peak_bytes));
}

bool gb_result_decode(json_t *message, gb_result *result, gb_error *err)
{
    reader from = {message, NULL};
    result->exit_code = (int)read_number(&from, "exit_code", UINT8_MAX);
    result->killed_by = (gb_kill_reason)read_number(&from, "killed_by", GB_KILL_SERVICE_SHUTDOWN);
    result->standard_output.truncated = read_flag(&from, "stdout_truncated");
    result->standard_error.truncated = read_flag(&from, "stderr_truncated");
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

json_t *gb_decision_encode(const gb_egress_decision *decision)
{
    return json_pack("{s:s, s:i, s:s, s:b, s:s, s:o}", "host", decision->host, "port",
                     decision->port, "address", decision->address, "allowed", decision->allowed,
                     "reason", decision->reason, "at_ms", number((uint64_t)decision->at_ms));
}

bool gb_decision_decode(json_t *message, gb_egress_decision *decision, gb_error *err)
{
    reader from = {message, NULL};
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
