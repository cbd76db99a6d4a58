#include "worker/egress/consent.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/log.h"
#include "config/grants.h"
#include "egress/waiting.h"
#include "worker/egress/boundary.h"
#include "worker/egress/lending.h"
#include "worker/runs/leases.h"

#include <string.h>

/* What bears on one call. */
typedef struct standing {
    gb_egress_config settings;
    gb_egress_policy pinned;
    const gb_egress_policy *lists; /* one of the two above */
    unsigned approved_for_run;
} standing;

static void standing_release(standing *s)
{
    gb_boundary_settings_release(&s->settings);
    gb_egress_policy_release(&s->pinned);
}

static bool read_standing(const gb_run_call *call, const gb_consent *consent, standing *s,
                          gb_error *err)
{
    gb_run_egress stored;
    if (!gb_run_read_egress(call->worker->db, call->run.id, &stored, err))
        return false;
    s->settings = gb_boundary_settings(call->worker->boundary, call->run.tenant_id);
    s->approved_for_run = stored.approved;
    s->pinned = gb_policy_from_text(stored.sandbox_lists);
    free(stored.sandbox_lists);
    s->lists = consent->in_sandbox && stored.has_sandbox ? &s->pinned : &s->settings.policy;
    return true;
}

static bool check_permitted(const gb_egress_config *settings, size_t which, gb_error *err)
{
    return gb_permission_of(settings, which) != GB_PERMISSION_DENY ||
           GB_FAIL(err, GB_POLICY_DENIED,
                   "policy.%s is deny, and only the operator can change that: go on without %s",
                   gb_grant_class_names[which], gb_grant_classes[which].argument);
}

/* Gives the classes of `grant` that need an approval. */
static bool weigh(const standing *s, unsigned grant, unsigned *asking, gb_error *err)
{
    for (size_t i = 0; i < GB_GRANT_CLASSES; i++) {
        const gb_grant_class *which = &gb_grant_classes[i];
        if (!(grant & which->bit))
            continue;
        GB_AUTO_DESTINATIONS opened = gb_egress_granted(s->lists, which->bit);
        if (!check_permitted(&s->settings, i, err))
            return false;
        if (opened.count == 0)
            return GB_FAIL(err, GB_POLICY_DENIED,
                           "no host can be reached with %s: the operator must list some in %s, "
                           "under egress.mode: allowlist%s",
                           which->argument, which->list,
                           s->lists == &s->pinned ? ", before the run gets its sandbox" : "");
        if (gb_permission_of(&s->settings, i) == GB_PERMISSION_ASK)
            *asking |= which->bit & ~s->approved_for_run;
    }
    return true;
}

static void digest_arguments(const json_t *arguments, char sha256[GB_SHA256_SIZE])
{
    json_auto_t *bound = json_copy((json_t *)arguments);
    json_object_del(bound, "approval_id");
    GB_AUTO_FREE char *text = json_dumps(bound, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text)
        abort();
    gb_sha256(text, strlen(text), sha256);
}

static bool require_approval(const gb_run_call *call, const gb_consent *consent, const char *id,
                             const gb_destination_list *destinations, gb_error *err)
{
    json_object_set_new(call->caller.details, "approval_id", json_string(id));
    json_object_set_new(call->caller.details, "destinations",
                        gb_destinations_to_json(destinations));
    return GB_FAIL(err, GB_APPROVAL_REQUIRED,
                   "this call needs a person's approval to reach %s:%u%s, which "
                   "`glovebox approval approve %s` gives",
                   consent->host ? consent->host : destinations->items[0].host,
                   consent->host ? consent->port : destinations->items[0].port,
                   destinations->count > 1 ? " and the other destinations" : "", id);
}

/* A script's own calls are held by its bridge. */
static bool is_held(const gb_run_call *call)
{
    return call->run.approval_hold_seconds > 0 && !call->caller.script_call_id;
}

static bool ask(const gb_approval_subject *subject, const standing *s, unsigned grant,
                char id[GB_ID_SIZE], gb_error *err)
{
    /* Unless the call is held, it will be repeated in a new sandbox, with the present lists. */
    GB_AUTO_DESTINATIONS destinations =
        gb_egress_granted(is_held(subject->call) ? s->lists : &s->settings.policy, grant);
    if (destinations.count == 0)
        return GB_FAIL(err, GB_POLICY_DENIED,
                       "the operator no longer lists any host: go on without the network");
    return gb_approval_request(subject, &destinations, s->settings.approval_seconds, id, err);
}

/* Fails only if the call ends meanwhile. */
static bool hold(gb_run_call *call, const char *id, gb_error *err)
{
    int64_t deadline = gb_now_ms() + call->run.approval_hold_seconds * 1000;
    if (!is_held(call) || gb_approval_is_settled(call->worker->db, id))
        return true;
    GB_LOG(GB_INFO, "call.held", GB_TEXT("tenant", call->run.tenant_id),
           GB_TEXT("run", call->run.id), GB_TEXT("call", call->id), GB_TEXT("approval", id));
    do
        gb_poll_unless(call->caller.cancel, (struct pollfd[1]){0}, 0,
                       GB_MIN(deadline, gb_now_ms() + GB_APPROVAL_CHECK_MS));
    while (gb_now_ms() < deadline && !gb_cancel_fired(call->caller.cancel) &&
           !gb_approval_is_settled(call->worker->db, id));
    return gb_run_call_check(call, err) && gb_run_call_refresh(call, err);
}

/* Takes the classes out of `subject` that the run has been approved for already. Whoever approved
 * that saw no credential that a later call adds. */
static bool apply_run_approvals(const standing *s, unsigned held, bool adds_credentials,
                                gb_approval_subject *subject, gb_error *err)
{
    const gb_run_call *call = subject->call;
    unsigned approved = 0;
    if ((subject->grant & held) &&
        !gb_approvals_find_standing(call->worker->db, &call->run, s->lists, &approved, err))
        return false;
    subject->run_grant = subject->grant & held & ~approved;
    subject->grant &= ~approved | (adds_credentials ? GB_GRANT_NETWORK : 0);
    return true;
}

static bool redeem(gb_run_call *call, const gb_approval_subject *subject, const char *id,
                   gb_consent *consent, gb_error *err)
{
    gb_approval_state state;
    if (!gb_approval_find(subject, id, &state, &consent->approved, err))
        return false;
    if (state == GB_APPROVAL_PENDING) {
        gb_destination_list_release(&consent->approved);
        if (!hold(call, id, err) || !gb_approval_find(subject, id, &state, &consent->approved, err))
            return false;
    }
    if (state == GB_APPROVAL_PENDING && consent->approved.count)
        return require_approval(call, consent, id, &consent->approved, err);
    if (state != GB_APPROVAL_APPROVED)
        return GB_FAIL(err, GB_POLICY_DENIED,
                       "the approval is %s: go on without the network, or leave approval_id out "
                       "to ask again",
                       gb_approval_state_names[state]);
    return GB_SET_STRING(consent->approval_id, id);
}

bool gb_consent_seek(gb_run_call *call, const json_t *arguments, gb_consent *consent, gb_error *err)
{
    GB_CLEANUP(standing_release) standing s = {0};
    gb_approval_subject subject = {.call = call};
    unsigned held = consent->in_sandbox ? call->run.held_grant : 0;
    consent->grant |= held;
    if (consent->grant &&
        (!read_standing(call, consent, &s, err) || !weigh(&s, consent->grant, &subject.grant, err)))
        return false;
    bool adds = false;
    if ((consent->in_sandbox && !gb_lending_read(call, arguments, consent->grant, s.lists,
                                                 &consent->credentials, &adds, err)) ||
        !apply_run_approvals(&s, held, adds, &subject, err))
        return false;
    subject.credentials = consent->credentials;
    consent->is_the_runs = held && consent->grant == held && !adds;
    if (!subject.grant)
        return true;
    digest_arguments(arguments, subject.arguments_sha256);
    char asked[GB_ID_SIZE];
    const char *given = gb_member_text(arguments, "approval_id");
    if ((!given && !ask(&subject, &s, consent->grant, asked, err)) ||
        !redeem(call, &subject, given ? given : asked, consent, err))
        return false;
    /* The operator may have changed the policy during a hold. */
    gb_boundary_settings_release(&s.settings);
    s.settings = gb_boundary_settings(call->worker->boundary, call->run.tenant_id);
    return weigh(&s, consent->grant, &subject.grant, err);
}

bool gb_consent_check_run(const gb_egress_config *settings, unsigned grant, gb_error *err)
{
    unsigned asking = 0;
    return weigh(&(standing){*settings, .lists = &settings->policy}, grant, &asking, err);
}

bool gb_consent_spend(gb_run_call *call, gb_consent *consent, gb_error *err)
{
    GB_CLEANUP(standing_release) standing s = {0};
    if (!*consent->approval_id)
        return true;
    if (!read_standing(call, consent, &s, err))
        return false;
    GB_AUTO_DESTINATIONS opened = gb_egress_granted(s.lists, consent->grant);
    for (const gb_destination *d = opened.items; d < opened.items + opened.count; d++)
        if (!gb_destination_list_covers(&consent->approved, d->host, d->port))
            return GB_FAIL(err, GB_POLICY_DENIED,
                           "the operator's list has changed, and the approval does not cover "
                           "%s:%u: leave approval_id out to ask again",
                           d->host, d->port);
    if (!consent->spent &&
        !gb_approval_move(call->worker->db, consent->approval_id, GB_APPROVAL_APPROVED,
                          GB_APPROVAL_USED, &consent->spent, err))
        return false;
    return consent->spent ||
           GB_FAIL(err, GB_POLICY_DENIED,
                   "the approval was used, denied or expired a moment ago: leave approval_id out "
                   "to ask again");
}

void gb_consent_refund(gb_run_call *call, gb_consent *consent, gb_status failure)
{
    bool never_started = failure == GB_EXECUTION_UNAVAILABLE || failure == GB_WORKSPACE_LOST ||
                         failure == GB_TOOL_VALIDATION || failure == GB_WORKSPACE_ESCAPE;
    bool moved;
    gb_error ignored; /* the caller then has to ask again */
    if (consent->spent && never_started)
        gb_approval_move(call->worker->db, consent->approval_id, GB_APPROVAL_USED,
                         GB_APPROVAL_APPROVED, &moved, &ignored);
}

void gb_consent_release(gb_consent *consent)
{
    gb_destination_list_release(&consent->approved);
    json_decref(GB_TAKE(consent->credentials));
}

void gb_consent_suspend(const gb_leases *leases, const gb_run *run, gb_error *err)
{
    static const char *const fates[] = {
        [GB_KEEP_NOTHING] = "its workspace is gone",
        [GB_KEEP_FILES] = "its files are kept, though its processes have ended",
        [GB_KEEP_MEMORY] = "its files are kept, and its processes if they could be saved",
    };
    gb_error request = *err;
    gb_run now;
    bool kept = gb_lease_end(leases, run, GB_RUN_SUSPENDED, err);
    if (kept || err->status == GB_WORKSPACE_LOST)
        gb_error_set(err, GB_APPROVAL_REQUIRED,
                     "%s. The run is suspended, and %s: once it is approved, "
                     "resume the run and repeat the call with approval_id",
                     request.message,
                     kept ? fates[run->keep]
                          : "its sandbox had ended, so its latest changes are lost");
    else if (run->keep && gb_run_find(leases->db, NULL, run->id, &now, &(gb_error){0}) &&
             now.state == GB_RUN_ACTIVE)
        gb_error_set(err, GB_APPROVAL_REQUIRED,
                     "%s. The run stays active, since its files could not be stored: once it is "
                     "approved, repeat the call with approval_id",
                     request.message);
}

bool gb_consent_read_classes(const gb_principal *principal, const json_t *names, unsigned *grant,
                             gb_error *err)
{
    *grant = 0;
    if (json_array_size(names) == 0)
        return true;
    if (!gb_principal_require(principal, GB_SCOPE_APPROVE, err))
        return false;
    for (size_t i = 0; i < json_array_size(names); i++)
        for (size_t which = 0; which < GB_GRANT_CLASSES; which++)
            if (strcmp(json_string_value(json_array_get(names, i)), gb_grant_class_names[which]) ==
                0)
                *grant |= gb_grant_classes[which].bit;
    return true;
}

bool gb_consent_approve_run(gb_db *db, const gb_principal *principal, const gb_run *run,
                            unsigned grant, gb_error *err)
{
    if (!grant)
        return true;
    if (!gb_run_set_approved(db, run->id, grant, err))
        return false;
    for (size_t i = 0; i < GB_GRANT_CLASSES; i++)
        if (grant & gb_grant_classes[i].bit)
            GB_LOG(GB_INFO, "run.approved", GB_TEXT("tenant", run->tenant_id),
                   GB_TEXT("run", run->id), GB_TEXT("class", gb_grant_class_names[i]),
                   GB_TEXT("token", principal->token_id));
    return true;
}
