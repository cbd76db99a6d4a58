/* The configuration file. The input is the file. */
#include "base/fd.h"
#include "base/text.h"
#include "config/document.h"
#include "config/tenant.h"
#include "egress/policy.h"
#include "fuzz/support/target.h"
#include "ports/values.h"

#include <string.h>
#include <sys/mman.h>

/* Whatever an override says, the executor would accept a sandbox made from it. */
static void check_tenant(const gb_config *config, const char *tenant)
{
    GB_AUTO_TENANT_SETTINGS settings = gb_tenant_settings_of(config, tenant);
    REQUIRE_OK(gb_limits_check(&settings.limits, &settings.ceilings, &err));
    REQUIRE_OK(gb_limits_check(&settings.ceilings, &config->sandbox.ceilings, &err));
    REQUIRE_OK(gb_egress_policy_within(&settings.egress.policy, &config->egress.policy, &err));
    REQUIRE(gb_tenant_may_use_image(&settings, settings.image));
    json_auto_t *described = gb_tenant_settings_describe(&settings);
    REQUIRE(json_integer_value(json_object_get(described, "max_runs")) > 0);
}

static void check_settings(const gb_config *config)
{
    const gb_service_config *service = &config->service;
    const gb_sandbox_config *sandbox = &config->sandbox;
    REQUIRE_OK(gb_limits_check(&sandbox->limits, &sandbox->ceilings, &err));
    REQUIRE(service->worker_uid != 0 && service->worker_gid != 0);
    REQUIRE(service->state_dir[0] == '/' && sandbox->image_dir[0] == '/');
    bool isolates =
        sandbox->mechanism == GB_MECHANISM_GVISOR ||
        (sandbox->mechanism == GB_MECHANISM_MICROVM && sandbox->accelerator == GB_ACCELERATOR_KVM);
    REQUIRE(isolates ||
            (service->deployment_mode == GB_DEVELOPMENT && service->auth_mode == GB_AUTH_DEV));
    for (size_t i = 0; i < config->tenants.overrides.count; i++)
        check_tenant(config, config->tenants.overrides.items[i].tenant);
    gb_destination_list allowed = config->egress.policy.destinations;
    for (size_t i = 0; i < allowed.count; i++) {
        GB_AUTO_FREE char *text = gb_format("%s:%u", allowed.items[i].host, allowed.items[i].port);
        gb_destination again;
        REQUIRE_OK(gb_destination_parse(text, &again, &err));
        REQUIRE(strcmp(again.host, allowed.items[i].host) == 0);
    }
}

static void load(const uint8_t *data, size_t size)
{
    GB_AUTO_CLOSE int file = memfd_create("config", MFD_CLOEXEC);
    GB_AUTO_FREE char *path = gb_format("/proc/self/fd/%d", file);
    GB_AUTO(gb_config) *config = NULL;
    gb_error refusal;
    REQUIRE(gb_write_all(file, data, size));
    if (gb_config_load(path, NULL, &config, &refusal))
        check_settings(config);
    else
        REQUIRE(refusal.status == GB_CONFIGURATION && is_one_line(refusal.message) &&
                gb_starts_with(refusal.message, path));
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the document, which is bounded */
static void describe(const gb_node *node, gb_buffer *text)
{
    gb_buffer_printf(text, "(%d %zu %s: %s", node->kind, node->line, node->key ? node->key : "",
                     node->text ? node->text : "");
    for (size_t i = 0; i < node->count; i++)
        describe(&node->children[i], text);
    gb_buffer_append_text(text, ")");
}

/* Leaves `meaning` empty if the text is refused. */
static void read_meaning(const gb_buffer *text, gb_buffer *meaning)
{
    GB_AUTO_NODE root = {0};
    if (gb_node_parse(&(gb_config){0}, text->data, text->length, true, &root, &(gb_error){0}))
        describe(&root, meaning);
}

/* An ASCII file means the same with a byte-order mark and CRLF, in UTF-8 and in UTF-16. */
static void save_as_windows_does(const uint8_t *data, size_t size, size_t width)
{
    GB_AUTO_BUFFER clean = {0};
    GB_AUTO_BUFFER saved = {0};
    gb_buffer_append(&clean, data, size);
    gb_buffer_append_text(&saved, width == 1 ? "\xef\xbb\xbf" : "\xff\xfe");
    for (size_t i = 0; i < size; i++) {
        if (data[i] > '~' || data[i] == '\r')
            return;
        if (data[i] == '\n')
            gb_buffer_append(&saved, "\r", width);
        gb_buffer_append(&saved, (uint8_t[]){data[i], 0}, width);
    }
    GB_AUTO_BUFFER expected = {0};
    GB_AUTO_BUFFER found = {0};
    read_meaning(&clean, &expected);
    read_meaning(&saved, &found);
    REQUIRE(same_bytes(&expected, &found));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    load(data, size);
    save_as_windows_does(data, size, 1 + size % 2);
    return 0;
}
