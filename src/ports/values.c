#include "ports/values.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/id.h"
#include "base/text.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#define LIMIT(name, minimum, maximum)                                                              \
    {                                                                                              \
#name, offsetof(gb_limits, name), minimum, maximum                                         \
    }
#define NAME_OF(names, value) ((size_t)(value) < GB_COUNT(names) ? (names)[value] : NULL)

const gb_limit_field gb_limit_fields[GB_LIMIT_COUNT] = {
    LIMIT(cpu_millicores, 100, 1024000),
    LIMIT(memory_bytes, 64ULL << 20, 16ULL << 40),
    LIMIT(pids_max, 1, 4096),
    LIMIT(workspace_bytes, 1ULL << 20, 1ULL << 40),
    LIMIT(inodes_max, 16, 1000000),
    LIMIT(wall_clock_seconds, 1, 1800),
};

uint64_t gb_limit_get(const gb_limits *limits, const gb_limit_field *field)
{
    return *(const uint64_t *)((const char *)limits + field->offset);
}

void gb_limit_set(gb_limits *limits, const gb_limit_field *field, uint64_t value)
{
    *(uint64_t *)((char *)limits + field->offset) = value;
}

bool gb_limits_check(const gb_limits *limits, const gb_limits *ceilings, gb_error *err)
{
    for (size_t i = 0; i < GB_LIMIT_COUNT; i++) {
        const gb_limit_field *field = &gb_limit_fields[i];
        uint64_t value = gb_limit_get(limits, field);
        uint64_t ceiling = ceilings ? gb_limit_get(ceilings, field) : field->maximum;
        if (value < field->minimum)
            return GB_FAIL(err, GB_EXECUTION_REJECTED,
                           "%s is %" PRIu64 ", and must be at least %" PRIu64, field->name, value,
                           field->minimum);
        if (value > ceiling)
            return GB_FAIL(err, GB_EXECUTION_REJECTED,
                           "%s is %" PRIu64 ", above its ceiling of %" PRIu64 ": ask for less",
                           field->name, value, ceiling);
    }
    return true;
}

bool gb_is_variable_name(const char *name, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        bool letter = (name[i] >= 'A' && name[i] <= 'Z') || (name[i] >= 'a' && name[i] <= 'z');
        if (!letter && name[i] != '_' && !(i > 0 && name[i] >= '0' && name[i] <= '9'))
            return false;
    }
    return length > 0;
}

bool gb_is_fixed_variable(const char *name, size_t length)
{
    static const char *const fixed[] = {"HOME", "PATH", "PWD", "TMPDIR"};
    for (size_t i = 0; i < GB_COUNT(fixed); i++)
        if (strlen(fixed[i]) == length && memcmp(fixed[i], name, length) == 0)
            return true;
    return false;
}

bool gb_is_credential_variable(const char *name)
{
    static const char *const patterns[] = {
        "DATABASE_URL", "PG*",   "AWS_*",   "GOOGLE_APPLICATION_CREDENTIALS",
        "AZURE_*",      "*_KEY", "*_TOKEN", "*_SECRET",
        "*_PASSWORD",
    };
    for (size_t i = 0; i < GB_COUNT(patterns); i++)
        if (fnmatch(patterns[i], name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

static size_t vector_bytes(const char *const *vector)
{
    size_t bytes = 0;
    for (; vector && *vector; vector++)
        bytes += strlen(*vector) + 1;
    return bytes;
}

static bool check_environment(const char *const *environment, gb_error *err)
{
    if (vector_bytes(environment) > GB_ENVIRONMENT_BYTES_MAX)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "the environment is over %d bytes",
                       GB_ENVIRONMENT_BYTES_MAX);
    for (; environment && *environment; environment++) {
        const char *entry = *environment;
        size_t length = strcspn(entry, "=");
        if (!entry[length] || !gb_is_variable_name(entry, length))
            return GB_FAIL(err, GB_EXECUTION_REJECTED, "write each variable as NAME=value");
        if (gb_is_fixed_variable(entry, length))
            return GB_FAIL(err, GB_EXECUTION_REJECTED, "the sandbox sets %.*s itself: leave it out",
                           (int)length, entry);
    }
    return true;
}

bool gb_spec_check(const gb_spec *spec, gb_error *err)
{
    if (!gb_is_tenant(spec->tenant_id))
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "tenant_id must match [a-z0-9][a-z0-9_-]{0,62}");
    if (!gb_is_id(spec->run_id))
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "run_id must match [A-Za-z0-9_-]{1,63}");
    if (spec->lease_epoch < 1 || spec->lease_epoch > INT64_MAX)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "lease_epoch counts from 1");
    if (!spec->image_digest || !gb_starts_with(spec->image_digest, "sha256:") ||
        !gb_is_sha256(spec->image_digest + strlen("sha256:")))
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "image_digest must be sha256: and 64 hex digits, not a name: "
                       "see `glovebox image list`");
    if (spec->bridge)
        return GB_FAIL(err, GB_EXECUTION_REJECTED,
                       "a bridge lasts for one command, so a spec cannot hold one");
    return gb_limits_check(&spec->limits, NULL, err) && check_environment(spec->environment, err);
}

static bool field_is_id(const char field[GB_ID_SIZE])
{
    return memchr(field, '\0', GB_ID_SIZE) && gb_is_id(field);
}

bool gb_handle_check(const gb_handle *handle, gb_error *err)
{
    return (field_is_id(handle->environment_id) && field_is_id(handle->tenant_id) &&
            field_is_id(handle->run_id)) ||
           GB_FAIL(err, GB_EXECUTION_REJECTED, "the handle did not come from gb_provision");
}

bool gb_command_check(const gb_command *command, gb_error *err)
{
    if (!command->argv || !command->argv[0] || !command->argv[0][0])
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "argv must name a program");
    if (vector_bytes(command->argv) > GB_ARGV_BYTES_MAX)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "argv is over %d bytes", GB_ARGV_BYTES_MAX);
    if (command->argv[0][0] != '/' && strchr(command->argv[0], '/'))
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "argv[0] must be absolute or a bare name");
    if (command->maximum_output_bytes == 0 || command->maximum_output_bytes > INT64_MAX)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "maximum_output_bytes must be set");
    if (vector_bytes(command->environment) > GB_ENVIRONMENT_BYTES_MAX)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "the command's variables are over %d bytes",
                       GB_ENVIRONMENT_BYTES_MAX);
    for (const char *const *entry = command->environment; entry && *entry; entry++)
        if (**entry == '=' || !strchr(*entry, '='))
            return GB_FAIL(err, GB_EXECUTION_REJECTED, "write each variable as NAME=value");
    if (command->user && (!*command->user || strlen(command->user) > GB_USER_BYTES_MAX))
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "user must be 1 to %d bytes long",
                       GB_USER_BYTES_MAX);
    const char *absolute = command->absolute_directory;
    if (absolute && (*absolute != '/' || strlen(absolute) >= GB_PATH_SIZE))
        return GB_FAIL(err, GB_TOOL_VALIDATION,
                       "an absolute working directory starts with a slash, and has under %d bytes",
                       GB_PATH_SIZE);
    const char *directory = command->working_directory;
    return !directory || gb_path_check(directory, strlen(directory), err);
}

const char *gb_kill_reason_name(gb_kill_reason reason)
{
    static const char *const names[] = {
        NULL,   "TIMEOUT",   "MEMORY",  "OUTPUT_LIMIT",     "PIDS",
        "DISK", "CANCELLED", "EXPIRED", "SERVICE_SHUTDOWN",
    };
    return NAME_OF(names, reason);
}

const char *gb_change_kind_name(gb_change_kind kind)
{
    static const char *const names[] = {"CREATED", "MODIFIED", "DELETED"};
    return NAME_OF(names, kind);
}

const char *gb_sandbox_event_name(gb_sandbox_event_kind kind)
{
    static const char *const names[] = {"MEMORY", "PIDS", "DISK", "RESTARTED"};
    return NAME_OF(names, kind);
}

const char *gb_provenance_name(gb_provenance provenance)
{
    static const char *const names[] = {"unknown", "tool_written", "sandbox_written"};
    return NAME_OF(names, provenance);
}

const char *gb_entry_kind_name(gb_entry_kind kind)
{
    static const char *const names[] = {"file", "directory", "symlink", "other"};
    return NAME_OF(names, kind);
}

void gb_result_free(gb_result *result)
{
    if (!result)
        return;
    for (size_t i = 0; i < result->files_changed_count; i++)
        free(result->files_changed[i].path);
    free(result->files_changed);
    free(result->standard_output.data);
    free(result->standard_error.data);
    free(result->standard_output_tail.data);
    free(result->standard_error_tail.data);
    free(result);
}

void gb_listing_free(gb_listing *listing)
{
    if (!listing)
        return;
    for (size_t i = 0; i < listing->count; i++)
        free(listing->entries[i].path);
    free(listing->entries);
    free(listing);
}
