#include "cli/dockerfile.h"

#include "base/error.h"
#include "base/text.h"
#include "builder/dockerfile/build.h"
#include "cli/numbers.h"
#include "cli/run/settings.h"
#include "egress/names.h"
#include "egress/policy.h"

#include <string.h>

#define DEFAULT_MEMORY "4GiB"
#define DEFAULT_PIDS "1024"
#define DEFAULT_TIMEOUT "3600"
#define MEMORY_MIN (128 * 1024 * 1024)
#define PIDS_MIN 8
#define PIDS_MAX 32768

bool gb_dockerfile_flags_given(const gb_dockerfile_flags *flags)
{
    return flags->file || flags->target || flags->memory || flags->pids || flags->timeout ||
           flags->build_arguments.count || flags->allow.count || flags->no_cache;
}

static bool allow_host(const char *text, gb_destination_list *allowed, gb_error *err)
{
    gb_destination destination = {0};
    size_t length;
    if (!gb_authority_split(text, strlen(text), &length, &destination.port))
        return GB_FAIL(err, GB_BAD_REQUEST, "write HOST or HOST:PORT, with no scheme or path");
    GB_AUTO_FREE char *host = gb_copy_bytes(text, length);
    if (!gb_pattern_read(host, destination.host, err))
        return false;
    if (!destination.port) {
        destination.port = 80;
        gb_destination_list_add(allowed, &destination);
        destination.port = 443;
    }
    gb_destination_list_add(allowed, &destination);
    return allowed->count <= GB_DESTINATIONS_MAX ||
           GB_FAIL(err, GB_BAD_REQUEST, "a build may reach at most %d pairs of a host and a port",
                   GB_DESTINATIONS_MAX);
}

static bool read_allowed(const gb_strings *lists, gb_destination_list *allowed, gb_error *err)
{
    for (size_t i = 0; i < lists->count; i++) {
        GB_AUTO_FREE char *list = gb_copy_string(lists->items[i]);
        for (char *rest = list, *entry; (entry = strsep(&rest, ","));)
            if (!allow_host(entry, allowed, err)) {
                err->status = GB_BAD_REQUEST;
                return GB_WRAP(err, "--allow");
            }
    }
    return true;
}

/* As for Docker, a name alone takes the value that it has here, if it has one. */
static bool read_arguments(const gb_strings *given, gb_strings *arguments, gb_error *err)
{
    for (size_t i = 0; i < given->count; i++) {
        const char *entry = given->items[i];
        const char *value = getenv(entry);
        if (strcspn(entry, "=") == 0)
            return GB_FAIL(err, GB_BAD_REQUEST, "--build-arg takes NAME=VALUE, or NAME");
        if (strchr(entry, '='))
            gb_strings_add(arguments, entry);
        else if (value)
            gb_strings_adopt(arguments, gb_format("%s=%s", entry, value));
    }
    return true;
}

static bool read_limits(const gb_dockerfile_flags *flags, gb_limits *limits, gb_error *err)
{
    if (!gb_read_count("--pids", flags->pids ? flags->pids : DEFAULT_PIDS, PIDS_MIN, PIDS_MAX,
                       &limits->pids_max, err))
        return false;
    if (!gb_parse_size(flags->memory ? flags->memory : DEFAULT_MEMORY, &limits->memory_bytes, err))
        return GB_WRAP(err, "--memory");
    if (limits->memory_bytes < MEMORY_MIN)
        return GB_FAIL(err, GB_BAD_REQUEST, "--memory takes at least 128MiB");
    return gb_read_seconds("--timeout", flags->timeout ? flags->timeout : DEFAULT_TIMEOUT,
                           &limits->wall_clock_seconds, err);
}

static void add_upstream(const gb_uplink_config *uplink, gb_strings *arguments)
{
    if (uplink->proxy_url) {
        gb_strings_add(arguments, uplink->proxy_url);
        gb_strings_add(arguments, gb_upstream_send_names[uplink->upstream.send]);
    }
    if (uplink->credential_file)
        gb_strings_add(arguments, uplink->credential_file);
}

static void options_release(gb_dockerfile_options *options)
{
    gb_strings_release(&options->arguments);
    gb_strings_release(&options->upstream);
    gb_destination_list_release(&options->allowed);
}

bool gb_build_from_dockerfile(const gb_config *config, const char *context, const char *name,
                              const gb_dockerfile_flags *flags, const gb_import_options *import,
                              char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err)
{
    GB_CLEANUP(options_release)
    gb_dockerfile_options options = {
        .context = context,
        .file = flags->file,
        .target = flags->target,
        .no_cache = flags->no_cache,
        .allowed = gb_egress_granted(&config->egress.policy, GB_GRANT_PACKAGES),
        .limits.cpu_millicores = config->sandbox.ceilings.cpu_millicores,
        .min_free_disk_bytes = config->sandbox.min_free_disk_bytes,
        .import = *import,
    };
    add_upstream(&config->uplink, &options.upstream);
    return read_allowed(&flags->allow, &options.allowed, err) &&
           read_arguments(&flags->build_arguments, &options.arguments, err) &&
           read_limits(flags, &options.limits, err) &&
           gb_dockerfile_build(config->sandbox.image_dir, name, &options, digest, err);
}
