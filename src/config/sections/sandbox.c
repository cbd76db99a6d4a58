#include "config/key.h"

#include "base/text.h"
#include "ports/values.h"

#include <inttypes.h>

#define DAY_SECONDS 86400
#define TENANT_RESERVE_PERCENT 10

/* The bounds of the limits are the port's, so check_limit applies them. */
#define LIMIT(name, kind, limit, ceiling, what)                                                    \
    {"sandbox.limits." #name, kind, GB_FIELD(sandbox.limits.name), .initial = (limit),             \
     .help = what ", for a run that does not ask."},                                               \
    {                                                                                              \
        "sandbox.ceilings." #name, kind, GB_FIELD(sandbox.ceilings.name),                          \
            .initial = (ceiling), .help = what ": the most that a run may ask for."                \
    }
#define NUMBER(name, initial, least, most, meaning)                                                \
    {                                                                                              \
        "sandbox." #name, GB_KEY_NUMBER, GB_FIELD(sandbox.name), initial,                          \
            .minimum = (least), .maximum = (most), .help = (meaning)                               \
    }

const char *const gb_mechanism_names[] = {"gvisor", "microvm", "docker", "fake", NULL};
const char *const gb_root_policy_names[] = {"deny", "allow", NULL};
static const char *const accelerators[] = {"kvm", "emulator", NULL};

static const gb_key keys[] = {
    {"sandbox.mechanism", GB_KEY_CHOICE, GB_FIELD(sandbox.mechanism), "gvisor",
     .choices = gb_mechanism_names, .help = "What runs the commands."},
    {"sandbox.microvm.accelerator", GB_KEY_CHOICE, GB_FIELD(sandbox.accelerator), "kvm",
     .choices = accelerators,
     .help = "What runs a microVM. The emulator is for tests, and does not isolate."},
    {"sandbox.microvm.kernel", GB_KEY_PATH, GB_FIELD(sandbox.kernel),
     .initial = "/var/lib/glovebox/kernel/vmlinuz",
     .help = "The kernel that a microVM boots. scripts/install-kernel fetches one."},
    {"sandbox.microvm.modules", GB_KEY_PATH, GB_FIELD(sandbox.modules),
     .initial = "/var/lib/glovebox/kernel/modules",
     .help = "That kernel's directory of modules, which holds modules.builtin."},
    {"sandbox.docker.daemon_socket", GB_KEY_PATH, GB_FIELD(sandbox.docker_socket),
     .help = "The Docker Engine's socket, if it is not the usual one in /run."},
    {"sandbox.image", GB_KEY_TEXT, GB_FIELD(sandbox.image), .initial = "base",
     .help = "The image of a run that names none."},
    {"sandbox.image_dir", GB_KEY_PATH, GB_FIELD(sandbox.image_dir),
     .initial = "/var/lib/glovebox/images",
     .help = "Where images are kept. It does not follow state_dir, so the servers of one host "
             "share it."},
    {"sandbox.environment_passthrough_file", GB_KEY_PATH,
     GB_FIELD(sandbox.environment_passthrough_file),
     .help =
         "A file that names, one a line, the worker's environment variables that sandboxes get."},
    LIMIT(cpu_millicores, GB_KEY_NUMBER, "2000", "8000", "Thousandths of a CPU"),
    LIMIT(memory_bytes, GB_KEY_SIZE, "2GiB", "16GiB", "Memory"),
    LIMIT(pids_max, GB_KEY_NUMBER, "512", "4096", "Processes"),
    LIMIT(workspace_bytes, GB_KEY_SIZE, "4GiB", "64GiB", "Space in /workspace and /tmp"),
    LIMIT(inodes_max, GB_KEY_NUMBER, "100000", "1000000", "Files and directories"),
    LIMIT(wall_clock_seconds, GB_KEY_NUMBER, "300", "1800", "One command's time"),
    NUMBER(hard_cap_seconds, "3600", 1, 7 * DAY_SECONDS,
           "The longest that a sandbox may live, from when a run gets it."),
    NUMBER(start_budget_seconds, "30", 1, 60, "How long a sandbox may take to start."),
    NUMBER(files_changed_max, "1000", 1, 10000, "The most changed files that one result lists."),
    NUMBER(reaper_interval_seconds, "60", 1, 3600,
           "The time between the executor's searches for abandoned sandboxes."),
    NUMBER(keep_grace_seconds, "300", 0, DAY_SECONDS,
           "How long an abandoned sandbox whose run asked for keep waits, frozen, for a worker."),
    NUMBER(destroy_failures_before_alert, "3", 1, 1000,
           "Failed tries at destroying a sandbox before the log has an alert."),
    {"sandbox.trial_boot", GB_KEY_BOOL, GB_FIELD(sandbox.trial_boot), "true",
     .help = "The executor boots one sandbox as it starts, and stops if it cannot."},
    NUMBER(
        pool, "2", 0, 256,
        "The unused sandboxes of the default image and limits that are kept booted, and the most "
        "of any other kind for one tenant."),
    NUMBER(max_sandboxes, "64", 1, 4096, "The most sandboxes that the host holds at one time."),
    NUMBER(max_boots, NULL, 1, 4096,
           "Sandboxes that boot at one time, beside each tenant's first. If unset, three for each "
           "CPU."),
    NUMBER(turn_seconds, "5", 1, 600,
           "How long a tenant that found the host full keeps its turn without asking again."),
    {"sandbox.min_free_memory_bytes", GB_KEY_SIZE, GB_FIELD(sandbox.min_free_memory_bytes),
     "128MiB", .maximum = 1024 * GB_TIB,
     .help = "With less memory available, no sandbox starts. Below half, a large one ends."},
    {"sandbox.min_free_disk_bytes", GB_KEY_SIZE, GB_FIELD(sandbox.min_free_disk_bytes), "256MiB",
     .maximum = 1024 * GB_TIB,
     .help = "With less free under state_dir, no sandbox starts. Below half, a large one ends."},
    NUMBER(memory_overcommit, "32", 1, 100000,
           "The runs' memory limits may add up to this many times the host's memory."),
    NUMBER(disk_overcommit, "32", 1, 100000,
           "The runs' workspaces may add up to this many times the disk under state_dir."),
    NUMBER(tenant_reserve_percent, NULL, 0, 50,
           "The part of those two sums that one tenant must leave for others. If unset, 10 with "
           "auth_mode token, and 0 without."),
    NUMBER(first_host_id, "1879113728", 65536, UINT32_MAX - GB_HOST_ID_COUNT,
           "The first of the 1,048,576 user and group ids that sandboxes take."),
    NUMBER(first_root_host_id, "1946157056", 65536, UINT32_MAX - GB_ROOT_HOST_ID_COUNT,
           "The first of the 134,217,728 further ids that sandboxes with root take."),
    {"policy.root", GB_KEY_CHOICE, GB_FIELD(sandbox.root), "deny", .choices = gb_root_policy_names,
     .help = "Whether a run may ask for root inside its sandbox, and a writable filesystem."},
};

static char *format_limit(const gb_limit_field *field, uint64_t value)
{
    return gb_ends_with(field->name, "_bytes") ? gb_format_size(value)
                                               : gb_format("%" PRIu64, value);
}

static bool check_bounds(const gb_config *config, const gb_limit_field *field, const char *key,
                         uint64_t value, gb_error *err)
{
    if (value >= field->minimum && value <= field->maximum)
        return true;
    GB_AUTO_FREE char *given = format_limit(field, value);
    GB_AUTO_FREE char *least = format_limit(field, field->minimum);
    GB_AUTO_FREE char *most = format_limit(field, field->maximum);
    return gb_config_fail(config, gb_config_line(config, key), err,
                          "%s is %s, and must be between %s and %s", key, given, least, most);
}

static bool check_limit(gb_config *config, const gb_limit_field *field, gb_error *err)
{
    GB_AUTO_FREE char *limit_key = gb_format("sandbox.limits.%s", field->name);
    GB_AUTO_FREE char *ceiling_key = gb_format("sandbox.ceilings.%s", field->name);
    uint64_t limit = gb_limit_get(&config->sandbox.limits, field);
    uint64_t ceiling = gb_limit_get(&config->sandbox.ceilings, field);
    if (!check_bounds(config, field, limit_key, limit, err) ||
        !check_bounds(config, field, ceiling_key, ceiling, err))
        return false;
    if (limit > ceiling && gb_config_is_set(config, limit_key)) {
        GB_AUTO_FREE char *given = format_limit(field, limit);
        GB_AUTO_FREE char *most = format_limit(field, ceiling);
        return gb_config_fail(config, gb_config_line(config, limit_key), err,
                              "%s is %s, above its ceiling of %s: lower it, or raise %s", limit_key,
                              given, most, ceiling_key);
    }
    gb_limit_set(&config->sandbox.limits, field, GB_MIN(limit, ceiling));
    return true;
}

/* Names what isolates, so that a mechanism added later is refused until it is listed here. */
static bool isolates(const gb_sandbox_config *sandbox)
{
    return sandbox->mechanism == GB_MECHANISM_GVISOR ||
           (sandbox->mechanism == GB_MECHANISM_MICROVM &&
            sandbox->accelerator == GB_ACCELERATOR_KVM);
}

static bool check_isolation(const gb_config *config, gb_error *err)
{
    const gb_service_config *service = &config->service;
    if (isolates(&config->sandbox) ||
        (service->deployment_mode == GB_DEVELOPMENT && service->auth_mode == GB_AUTH_DEV))
        return true;
    bool emulated = config->sandbox.mechanism == GB_MECHANISM_MICROVM;
    return gb_config_fail(
        config, gb_config_line(config, "sandbox.mechanism"), err,
        "sandbox.mechanism: %s%s is for development only, and is refused with deployment_mode: %s "
        "and auth_mode: %s; use gvisor, or microvm on KVM",
        gb_mechanism_names[config->sandbox.mechanism],
        emulated ? " with sandbox.microvm.accelerator: emulator" : "",
        gb_deployment_mode_names[service->deployment_mode], gb_auth_mode_names[service->auth_mode]);
}

static bool check_host_ids(const gb_config *config, gb_error *err)
{
    uint64_t first = config->sandbox.first_host_id;
    if (config->service.worker_uid - first >= GB_HOST_ID_COUNT &&
        config->service.worker_gid - first >= GB_HOST_ID_COUNT)
        return true;
    size_t line = gb_config_line(config, "sandbox.first_host_id");
    return gb_config_fail(config, line ? line : gb_config_line(config, "worker_user"), err,
                          "worker_user is among the %d ids that sandboxes take from "
                          "sandbox.first_host_id (%" PRIu64 ") on: move one of them",
                          GB_HOST_ID_COUNT, first);
}

static bool check(gb_config *config, gb_error *err)
{
    for (size_t i = 0; i < GB_LIMIT_COUNT; i++)
        if (!check_limit(config, &gb_limit_fields[i], err))
            return false;
    if (config->service.auth_mode == GB_AUTH_TOKEN &&
        !gb_config_is_set(config, "sandbox.tenant_reserve_percent"))
        config->sandbox.tenant_reserve_percent = TENANT_RESERVE_PERCENT;
    return check_isolation(config, err) && check_host_ids(config, err);
}

const gb_section gb_sandbox_section = {keys, GB_COUNT(keys), check};
