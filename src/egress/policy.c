#include "egress/policy.h"

#include "base/error.h"
#include "egress/names.h"

#include <string.h>

/* A caller of the library may write an entry in any case, or leave its field without an end. */
static bool read_entry(const gb_destination *entry, char pattern[GB_HOST_SIZE], gb_error *err)
{
    if (!memchr(entry->host, '\0', sizeof entry->host))
        return GB_FAIL(err, GB_CONFIGURATION, "a host is over %d bytes", GB_HOST_SIZE - 1);
    return gb_pattern_read(entry->host, pattern, err) &&
           (entry->port != 0 ||
            GB_FAIL(err, GB_CONFIGURATION, "%s needs a port from 1 to 65535", pattern));
}

bool gb_destination_list_covers(const gb_destination_list *list, const char *host, uint16_t port)
{
    for (size_t i = 0; i < list->count; i++) {
        char pattern[GB_HOST_SIZE];
        gb_error malformed;
        if ((port == 0 || port == list->items[i].port) &&
            read_entry(&list->items[i], pattern, &malformed) && gb_pattern_matches(pattern, host))
            return true;
    }
    return false;
}

static bool list_within(const char *name, const gb_destination_list *asked,
                        const gb_destination_list *allowed, gb_error *err)
{
    if (asked->count > GB_DESTINATIONS_MAX || (asked->count && !asked->items))
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "%s must hold at most %d entries", name,
                       GB_DESTINATIONS_MAX);
    for (size_t i = 0; i < asked->count; i++) {
        char pattern[GB_HOST_SIZE];
        if (!read_entry(&asked->items[i], pattern, err)) {
            err->status = GB_EXECUTION_REJECTED;
            return GB_WRAP(err, "%s", name);
        }
        if (!gb_destination_list_covers(allowed, pattern, asked->items[i].port))
            return GB_FAIL(err, GB_EXECUTION_REJECTED,
                           "the executor's configuration does not allow %s:%u: list it in %s, "
                           "under egress.mode: allowlist",
                           pattern, asked->items[i].port, name);
    }
    return true;
}

bool gb_egress_policy_within(const gb_egress_policy *asked, const gb_egress_policy *allowed,
                             gb_error *err)
{
    static const gb_egress_policy nothing;
    if (asked->mode != GB_EGRESS_DENY && asked->mode != GB_EGRESS_ALLOWLIST)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "egress.mode must be deny or allowlist");
    /* The lists of a policy that denies are inert, so only their grammar matters. */
    const gb_egress_policy *bound = asked->mode == GB_EGRESS_DENY          ? asked
                                    : allowed->mode == GB_EGRESS_ALLOWLIST ? allowed
                                                                           : &nothing;
    return list_within("egress.destinations", &asked->destinations, &bound->destinations, err) &&
           list_within("egress.package_destinations", &asked->package_destinations,
                       &bound->package_destinations, err);
}

void gb_destination_list_add(gb_destination_list *list, const gb_destination *destination)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].port == destination->port &&
            strncmp(list->items[i].host, destination->host, GB_HOST_SIZE) == 0)
            return;
    gb_destination *items = gb_resize((void *)list->items, list->count + 1, sizeof *items);
    items[list->count++] = *destination;
    list->items = items;
}

void gb_destination_list_release(gb_destination_list *list)
{
    free((void *)list->items);
    *list = (gb_destination_list){0};
}

static void add_all(gb_destination_list *list, const gb_destination_list *more)
{
    for (size_t i = 0; i < more->count; i++)
        gb_destination_list_add(list, &more->items[i]);
}

gb_destination_list gb_egress_granted(const gb_egress_policy *policy, unsigned grant)
{
    gb_destination_list granted = {0};
    if (policy->mode == GB_EGRESS_ALLOWLIST && (grant & GB_GRANT_NETWORK))
        add_all(&granted, &policy->destinations);
    if (policy->mode == GB_EGRESS_ALLOWLIST && (grant & GB_GRANT_PACKAGES))
        add_all(&granted, &policy->package_destinations);
    return granted;
}

gb_egress_policy gb_egress_policy_copy(const gb_egress_policy *policy)
{
    gb_egress_policy copy = {.mode = policy->mode};
    add_all(&copy.destinations, &policy->destinations);
    add_all(&copy.package_destinations, &policy->package_destinations);
    return copy;
}

void gb_egress_policy_release(gb_egress_policy *policy)
{
    gb_destination_list_release(&policy->destinations);
    gb_destination_list_release(&policy->package_destinations);
    policy->mode = GB_EGRESS_DENY;
}
