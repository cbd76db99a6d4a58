#include "cli/run/allow.h"

#include "base/error.h"
#include "cli/listing.h"
#include "egress/policy.h"
#include "egress/reason.h"

#include <stdio.h>

static bool allow(const gb_strings *allowed, const char *policy, const char *key,
                  gb_strings *overrides, gb_error *err)
{
    if (allowed->count == 0)
        return true;
    if (allowed->count > GB_DESTINATIONS_MAX)
        return GB_FAIL(err, GB_BAD_REQUEST, "give --allow at most %d times", GB_DESTINATIONS_MAX);
    GB_AUTO_BUFFER list = {0};
    for (size_t i = 0; i < allowed->count; i++) {
        gb_destination destination;
        if (!gb_destination_parse(allowed->items[i], &destination, err))
            return GB_WRAP(err, "--allow");
        gb_buffer_printf(&list, "%s{host: \"%s\", ports: [%u]}", i ? ", " : "", destination.host,
                         destination.port);
    }
    gb_strings_adopt(overrides, gb_format("policy.%s=allow", policy));
    gb_strings_adopt(overrides, gb_format("egress.%s=[%s]", key, list.data));
    return true;
}

bool gb_allow_overrides(const gb_strings *allowed, gb_strings *overrides, gb_error *err)
{
    if (allowed->count)
        gb_strings_add(overrides, "egress.mode=allowlist");
    return allow(allowed, "sandbox_network", "destinations", overrides, err);
}

bool gb_allow_package_overrides(const gb_strings *allowed, gb_strings *overrides, gb_error *err)
{
    return allow(allowed, "package_install", "package_destinations", overrides, err);
}

void gb_print_refusals(const json_t *result)
{
    const json_t *refusals = json_object_get(result, "egress_refused");
    for (size_t i = 0; i < json_array_size(refusals); i++) {
        json_t *refusal = json_array_get(refusals, i);
        GB_AUTO_FREE char *host = gb_show_text(json_object_get(refusal, "host"));
        GB_AUTO_FREE char *port = gb_show_text(json_object_get(refusal, "port"));
        GB_AUTO_FREE char *name = gb_show_text(json_object_get(refusal, "reason"));
        gb_reason reason = gb_reason_from_name(name);
        fprintf(stderr, "glovebox: refused %s:%s (%s)", host, port, name);
        if (reason == GB_REASON_NOT_ALLOWLISTED || reason == GB_REASON_PORT_NOT_ALLOWLISTED)
            fprintf(stderr, ": to allow it, add --allow %s:%s", host, port);
        else if (reason < GB_REASON_COUNT)
            fprintf(stderr, ": %s", gb_reasons[reason].explanation);
        fputc('\n', stderr);
    }
}
