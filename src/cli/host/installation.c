/* Checks of what is installed: tools, our own programs, the image, and room for volumes. */
#include "cli/host/checks.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/host/named_files.h"
#include "cli/launcher.h"
#include "cli/private_server.h"
#include "cli/setup/files.h"
#include "images/index.h"
#include "process/spawn.h"
#include "process/tool.h"
#include "runtimes/docker.h"
#include "runtimes/microvm.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define OLDEST_RUNSC "20240701"

static bool find_tool(const char *name, gb_buffer *found, gb_error *err)
{
    GB_AUTO_FREE char *path = gb_find_program(name);
    if (!path)
        return GB_FAIL(err, GB_CONFIGURATION, "%s is not installed", name);
    gb_buffer_printf(found, "%s%s", found->length ? ", " : "", path);
    return true;
}

/* Both gVisor's own versions and Debian's hold the date of the release. */
static bool is_recent(const char *version)
{
    for (const char *at = version; *at; at++)
        if (strspn(at, "0123456789") >= strlen(OLDEST_RUNSC))
            return strncmp(at, OLDEST_RUNSC, strlen(OLDEST_RUNSC)) >= 0;
    return false;
}

/* Without a configuration, the mechanism is the default. */
static bool is_unused(gb_host_report *report, gb_mechanism_kind mechanism)
{
    if (mechanism == (report->config ? report->config->sandbox.mechanism : GB_MECHANISM_GVISOR))
        return false;
    gb_buffer_append_text(&report->found, "not needed by this sandbox.mechanism");
    return true;
}

static bool check_runsc(gb_host_report *report, gb_error *err)
{
    static const char *const argv[] = {"runsc", "--version", NULL};
    if (is_unused(report, GB_MECHANISM_GVISOR))
        return true;
    GB_AUTO_BUFFER output = {0};
    if (!find_tool("runsc", &report->found, err) ||
        !gb_host_tool_run(&(gb_host_tool){.argv = argv, .output = &output}, err))
        return false;
    GB_AUTO_FREE char *version = gb_copy_bytes(output.data, strcspn(output.data, "\n"));
    if (!is_recent(version))
        return GB_FAIL(err, GB_CONFIGURATION, "%s says \"%s\", which is not July 2024 or later",
                       report->found.data, version);
    gb_buffer_printf(&report->found, ", %s", version);
    return true;
}

static bool check_microvm(gb_host_report *report, gb_error *err)
{
    const gb_sandbox_config *sandbox = &report->config->sandbox;
    if (is_unused(report, GB_MECHANISM_MICROVM))
        return true;
    GB_CLEANUP(gb_microvm_parts_release) gb_microvm_parts parts = {0};
    if (!gb_microvm_find_parts(sandbox, &parts, err))
        return false;
    gb_buffer_printf(&report->found, "%s on %s", sandbox->kernel,
                     parts.kvm ? "KVM" : "the emulator");
    return true;
}

static bool check_docker(gb_host_report *report, gb_error *err)
{
    return is_unused(report, GB_MECHANISM_DOCKER) ||
           gb_docker_examine(&report->config->sandbox, &report->found, err);
}

static bool check_mke2fs(gb_host_report *report, gb_error *err)
{
    return find_tool("mke2fs", &report->found, err);
}

static bool check_image_tools(gb_host_report *report, gb_error *err)
{
    return find_tool("mmdebstrap", &report->found, err) &&
           find_tool("mkfs.erofs", &report->found, err) &&
           find_tool("skopeo", &report->found, err) && find_tool("buildah", &report->found, err);
}

static bool check_programs(gb_host_report *report, gb_error *err)
{
    static const char *const programs[] = {
        "glovebox-execd",  "glovebox-worker",     "glovebox-proxy",
        "glovebox-keeper", "glovebox-guest",      "glovebox-anchor",
        "glovebox-packer", "glovebox-build-init", "glovebox-build-runtime",
    };
    for (size_t i = 0; i < GB_COUNT(programs); i++) {
        GB_AUTO_FREE char *path = gb_sibling_program(programs[i]);
        if (access(path, X_OK) != 0)
            return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot run %s", path);
    }
    GB_AUTO_FREE char *directory = gb_sibling_program("");
    gb_buffer_append_text(&report->found, directory);
    return true;
}

static bool has_digest(int file, const char *digest)
{
    char actual[GB_SHA256_SIZE];
    return gb_sha256_fd(file, UINT64_MAX, actual, NULL) && gb_ends_with(digest, actual);
}

static bool check_layers(int directory, const gb_image_index *index, gb_error *err)
{
    for (size_t i = 0; i < index->count; i++) {
        const char *digest = index->layers[i].digest;
        GB_AUTO_CLOSE int layer = -1;
        if (!gb_layer_open(directory, digest, &layer, err))
            return false;
        if (!has_digest(layer, digest))
            return GB_FAIL(err, GB_CONFIGURATION,
                           "the image's layer %s is damaged: import the image again", digest);
    }
    return true;
}

static bool check_image(gb_host_report *report, gb_error *err)
{
    const gb_sandbox_config *sandbox = &report->config->sandbox;
    GB_AUTO_CLOSE int directory = open(sandbox->image_dir, O_PATH | O_CLOEXEC);
    GB_AUTO_CLOSE int image = -1;
    char digest[GB_IMAGE_DIGEST_SIZE];
    if (!gb_image_resolve(directory, sandbox->image, digest, err) ||
        !gb_image_open(directory, digest, &image, err))
        return GB_WRAP(err, "%s", sandbox->image_dir);
    if (!has_digest(image, digest))
        return GB_FAIL(err, GB_CONFIGURATION,
                       "the image \"%s\" is damaged: replace it with `glovebox image build %s`",
                       sandbox->image, sandbox->image);
    gb_image_index index;
    if (!gb_image_index_read(image, &index, err) || !check_layers(directory, &index, err))
        return GB_WRAP(err, "%s", sandbox->image);
    gb_buffer_printf(&report->found, "%s is %s", sandbox->image, digest);
    return true;
}

static bool check_space(gb_host_report *report, gb_error *err)
{
    const char *state_dir = report->config->service.state_dir;
    uint64_t workspace = report->config->sandbox.limits.workspace_bytes;
    GB_AUTO_FREE char *copy = gb_copy_string(state_dir);
    struct statvfs disk;
    for (char *path = copy; statvfs(path, &disk) != 0; path = dirname(path))
        if (errno != ENOENT)
            return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot measure %s", state_dir);
    uint64_t room = disk.f_bavail * disk.f_frsize;
    GB_AUTO_FREE char *available = gb_format_size(room);
    GB_AUTO_FREE char *needed = gb_format_size(workspace);
    gb_buffer_printf(&report->found, "%s for %s", available, state_dir);
    return room >= workspace ||
           GB_FAIL(err, GB_CONFIGURATION, "%s is less than one full workspace of %s",
                   report->found.data, needed);
}

/* The list is that of InaccessiblePaths in the executor's unit. */
static bool check_hidden(const char *file, gb_error *err)
{
    static const char *const hidden[] = {"/etc/glovebox/secrets/", "/etc/glovebox/keys/",
                                         "/etc/ssl/private/", "/etc/letsencrypt/"};
    if (!file)
        return true;
    GB_AUTO_FREE char *real = realpath(file, NULL);
    for (size_t i = 0; i < GB_COUNT(hidden); i++)
        if (gb_starts_with(real ? real : file, hidden[i]))
            return true;
    return GB_FAIL(err, GB_CONFIGURATION, "the executor's unit does not hide %s",
                   real ? real : file);
}

static bool check_secrets(gb_host_report *report, gb_error *err)
{
    const gb_config *config = report->config;
    if (!gb_packaged_directory()) {
        gb_buffer_append_text(&report->found, "no packaged unit to hide them from the executor");
        return true;
    }
    const char *const files[] = {
        config->worker.key_file,
        config->storage.database_url_file,
        config->storage.s3.secret_access_key_file,
        config->storage.s3.session_token_file,
        config->cluster.key_file,
        config->cluster.nomad.token_file,
    };
    bool hidden = true;
    for (size_t i = 0; hidden && i < GB_COUNT(files); i++)
        hidden = check_hidden(files[i], err);
    for (size_t i = 0; hidden && i < config->egress.credentials.count; i++)
        hidden = check_hidden(config->egress.credentials.items[i].secret_file, err);
    return hidden;
}

static bool check_files(gb_host_report *report, gb_error *err)
{
    GB_AUTO_STRINGS unchecked = {0};
    if (!gb_check_named_files(report->config, &unchecked, err))
        return false;
    if (unchecked.count)
        gb_buffer_printf(&report->found, "but for %zu that only root can read", unchecked.count);
    return true;
}

static bool check_tokens(gb_host_report *report, gb_error *err)
{
    const gb_service_config *service = &report->config->service;
    const char *warning = gb_service_warning(service);
    gb_buffer_printf(&report->found, "auth_mode is %s", gb_auth_mode_names[service->auth_mode]);
    return !warning || GB_FAIL(err, GB_CONFIGURATION, "%s", warning);
}

static bool check_boot(gb_host_report *report, gb_error *err)
{
    bool local = gb_needs_local_executor(report->config);
    gb_buffer_append_text(&report->found, local ? "booted" : "this host runs no executor");
    return !local || gb_private_trial(report->config->file, err);
}

const gb_host_check gb_installation_checks[] = {
    {"runsc", check_runsc,
     .remedy = "run `apt-get install runsc` (on Debian 12, from bookworm-backports). Where that is "
               "too old, put gVisor's own release in /usr/local/bin: "
               "https://gvisor.dev/docs/user_guide/install/"},
    {"microvm", check_microvm, .needs_config = true},
    {"docker", check_docker, .needs_root = true, .needs_config = true},
    {"mke2fs", check_mke2fs, .remedy = "run `apt-get install e2fsprogs`"},
    {"image tools", check_image_tools,
     "to make images, run `apt-get install mmdebstrap erofs-utils skopeo buildah`",
     .is_advice = true},
    {"programs", check_programs,
     .remedy = "install again, or run scripts/setup and keep all of build/bin in one directory"},
    {"image", check_image, .needs_config = true},
    {"named files", check_files, .needs_config = true},
    {"authentication", check_tokens, .needs_config = true, .is_advice = true},
    {"secrets", check_secrets, "move it to /etc/glovebox/secrets", .needs_config = true,
     .is_advice = true},
    {"free space", check_space,
     "make room, move state_dir, or lower sandbox.limits.workspace_bytes", .needs_config = true,
     .is_advice = true},
    {"trial sandbox", check_boot, .needs_root = true, .needs_config = true, .needs_the_rest = true},
    {0},
};
