#include "worker/runs/run.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/log.h"
#include "config/grants.h"
#include "db/usage.h"
#include "ports/values.h"
#include "worker/common/page.h"
#include "worker/common/times.h"

#include <inttypes.h>
#include <string.h>

/* The order of GB_RUN_COLUMNS. */
enum {
    RUN_ID,
    TENANT_ID,
    STATE,
    IMAGE,
    IMAGE_DIGEST,
    LABELS,
    ON_WORKSPACE_LOSS,
    CREATED_AT,
    CANCELLED_BY,
    DEADLINE_AT,
    LEASE_EPOCH,
    LEASE_SECONDS,
    LEASE_EXPIRES_AT,
    WORKER_ID,
    ENVIRONMENT_ID,
    SANDBOX_CREATED_AT,
    SANDBOX_EXPIRES_AT,
    LOSS_UNREPORTED,
    EXECUTOR,
    HAS_ENV,
    HELD_GRANTS,
    CREDENTIALS,
    APPROVAL_HOLD_SECONDS,
    KEEP,
    SNAPSHOT_ID,
    SAVED_AT,
    SAVE_TRIED_AT,
    CLOSING,
    HAS_RESTORE_NOTE,
    SAVE_PROBLEM,
    ROOT,
    FIRST_LIMIT,
};

const char *const gb_run_state_names[] = {"active",    "suspended", "finished",
                                          "cancelled", "expired",   NULL};

const char *const gb_keep_names[] = {"nothing", "files", "memory", NULL};

const gb_field gb_run_fields[] = {
    {"run_id", .type = GB_STRING},
    {"tenant_id", .type = GB_STRING},
    {"state", GB_STRING, .choices = gb_run_state_names},
    {"lease_epoch", GB_INTEGER, .about = "Rises by one at each resume."},
    {"lease_seconds", GB_INTEGER, .about = "The lease lapses after this long with no call."},
    {"image", .type = GB_STRING},
    {"image_digest", GB_STRING, .about = "What the image's name stood for when the run was made."},
    {"limits", GB_OBJECT, .element = &(const gb_field){.type = GB_INTEGER}},
    {"labels", GB_OBJECT, .element = &(const gb_field){.type = GB_STRING}},
    {"created_at", GB_STRING, .about = "RFC 3339, as every time is."},
    {"lease_expires_at", GB_STRING, .about = "Null unless the run is active.", .nullable = true},
    {"deadline_at", GB_STRING, .nullable = true},
    {"cancelled_by", GB_STRING, .about = "A token's id. Null in auth_mode dev.", .nullable = true},
    {"has_sandbox", .type = GB_BOOLEAN},
    {"network", GB_BOOLEAN, .about = "Every command of the run asks for the network."},
    {"install_packages", GB_BOOLEAN, .about = "Likewise, for the package registries."},
    {"root", .type = GB_BOOLEAN},
    {"credentials", GB_ARRAY, .about = "The names of those that it gets with the network.",
     .element = &(const gb_field){.type = GB_STRING}},
    {"keep", GB_STRING, .choices = gb_keep_names},
    {"snapshot_id", GB_STRING, .about = "What its next sandbox would start from.",
     .nullable = true},
    {"saved_at", GB_STRING, .about = "When its work was last kept.", .nullable = true},
    {"save_problem", GB_STRING, .about = "What the last try could not keep, and why.",
     .nullable = true},
    {0},
};

bool gb_run_state_is_final(gb_run_state state)
{
    return state != GB_RUN_ACTIVE && state != GB_RUN_SUSPENDED;
}

static void read_row(const gb_rows *rows, size_t row, gb_run *run)
{
    *run = (gb_run){
        .fail_on_loss = strcmp(gb_rows_text(rows, row, ON_WORKSPACE_LOSS), "fail") == 0,
        .created_at_ms = gb_rows_number(rows, row, CREATED_AT),
        .deadline_at_ms = gb_rows_number(rows, row, DEADLINE_AT),
        .lease_epoch = (uint64_t)gb_rows_number(rows, row, LEASE_EPOCH),
        .lease_seconds = gb_rows_number(rows, row, LEASE_SECONDS),
        .lease_expires_at_ms = gb_rows_number(rows, row, LEASE_EXPIRES_AT),
        .sandbox.created_at_ms = gb_rows_number(rows, row, SANDBOX_CREATED_AT),
        .sandbox.expires_at_ms = gb_rows_number(rows, row, SANDBOX_EXPIRES_AT),
        .loss_unreported = gb_rows_number(rows, row, LOSS_UNREPORTED) != 0,
        .root = gb_rows_number(rows, row, ROOT) != 0,
        .has_env = gb_rows_number(rows, row, HAS_ENV) != 0,
        .held_grant = (unsigned)gb_rows_number(rows, row, HELD_GRANTS),
        .approval_hold_seconds = gb_rows_number(rows, row, APPROVAL_HOLD_SECONDS),
        .keep = (gb_keep)GB_MIN(gb_rows_number(rows, row, KEEP), GB_KEEP_MEMORY),
        .saved_at_ms = gb_rows_number(rows, row, SAVED_AT),
        .save_tried_at_ms = gb_rows_number(rows, row, SAVE_TRIED_AT),
        .closing = gb_rows_number(rows, row, CLOSING) != 0,
        .has_restore_note = gb_rows_number(rows, row, HAS_RESTORE_NOTE) != 0,
    };
    GB_SET_STRING(run->snapshot_id, gb_rows_text(rows, row, SNAPSHOT_ID));
    GB_SET_STRING(run->id, gb_rows_text(rows, row, RUN_ID));
    GB_SET_STRING(run->tenant_id, gb_rows_text(rows, row, TENANT_ID));
    GB_SET_STRING(run->image, gb_rows_text(rows, row, IMAGE));
    GB_SET_STRING(run->image_digest, gb_rows_text(rows, row, IMAGE_DIGEST));
    GB_SET_STRING(run->worker_id, gb_rows_text(rows, row, WORKER_ID));
    GB_SET_STRING(run->sandbox.environment_id, gb_rows_text(rows, row, ENVIRONMENT_ID));
    GB_SET_STRING(run->executor, gb_rows_text(rows, row, EXECUTOR));
    GB_SET_STRING(run->sandbox.run_id, run->id);
    GB_SET_STRING(run->sandbox.tenant_id, run->tenant_id);
    run->sandbox.lease_epoch = run->lease_epoch;
    while (run->state < GB_RUN_EXPIRED &&
           strcmp(gb_run_state_names[run->state], gb_rows_text(rows, row, STATE)) != 0)
        run->state++;
    for (size_t i = 0; i < GB_LIMIT_COUNT; i++)
        gb_limit_set(&run->limits, &gb_limit_fields[i],
                     (uint64_t)gb_rows_number(rows, row, FIRST_LIMIT + i));
}

static json_t *describe_row(const gb_rows *rows, size_t row)
{
    gb_run run;
    read_row(rows, row, &run);
    json_t *limits = json_object();
    for (size_t i = 0; i < GB_LIMIT_COUNT; i++)
        json_object_set_new(limits, gb_limit_fields[i].name,
                            json_integer(gb_rows_number(rows, row, FIRST_LIMIT + i)));
    bool active = run.state == GB_RUN_ACTIVE;
    const char *problem = gb_rows_text(rows, row, SAVE_PROBLEM);
    bool has_snapshot = *run.snapshot_id && !gb_run_state_is_final(run.state);
    json_t *description = json_pack(
        "{s:s, s:s, s:s, s:I, s:I, s:s, s:s, s:o, s:o, s:o, s:o, s:o, s:b}", "run_id", run.id,
        "tenant_id", run.tenant_id, "state", gb_run_state_names[run.state], "lease_epoch",
        (json_int_t)run.lease_epoch, "lease_seconds", (json_int_t)run.lease_seconds, "image",
        run.image, "image_digest", run.image_digest, "limits", limits, "labels",
        json_loads(gb_rows_text(rows, row, LABELS), 0, NULL), "created_at",
        gb_json_time(run.created_at_ms), "lease_expires_at",
        gb_json_time(active ? run.lease_expires_at_ms : 0), "deadline_at",
        gb_json_time(run.deadline_at_ms), "has_sandbox",
        active && *run.sandbox.environment_id && run.sandbox.expires_at_ms > gb_wall_ms());
    json_object_update_new(description, json_pack("{s:b, s:s, s:s?, s:o}", "root", run.root, "keep",
                                                  gb_keep_names[run.keep], "snapshot_id",
                                                  has_snapshot ? run.snapshot_id : NULL, "saved_at",
                                                  gb_json_time(run.saved_at_ms)));
    for (size_t i = 0; i < GB_GRANT_CLASSES; i++)
        json_object_set_new(description, gb_grant_classes[i].argument,
                            json_boolean(run.held_grant & gb_grant_classes[i].bit));
    const char *by = run.state == GB_RUN_CANCELLED ? gb_rows_text(rows, row, CANCELLED_BY) : NULL;
    json_object_set_new(description, "cancelled_by", by ? json_string(by) : json_null());
    json_object_set_new(description, "credentials",
                        json_loads(gb_rows_text(rows, row, CREDENTIALS), 0, NULL));
    json_object_set_new(description, "save_problem",
                        problem ? gb_json_text(problem, strlen(problem)) : json_null());
    return description;
}

bool gb_run_find_by_key(gb_db *db, const gb_idempotency *once, gb_run *run, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!*once->key_sha256)
        return true;
    if (!gb_db_run(
            db,
            "SELECT " GB_RUN_COLUMNS ", request_sha256 FROM runs "
            "WHERE key_sha256 = $1 AND created_at > $2",
            GB_VALUES(GB_SQL_TEXT(once->key_sha256), GB_SQL_NUMBER(gb_wall_ms() - GB_DAY_MS)),
            &rows, err))
        return false;
    if (gb_rows_count(rows) == 0)
        return true;
    read_row(rows, 0, run);
    return gb_idempotency_match(once, gb_rows_text(rows, 0, FIRST_LIMIT + GB_LIMIT_COUNT), err);
}

/* Only the request's own settings count, so no run inherits a grant from another. */
static bool store_egress_settings(gb_db *tx, gb_run *run, const json_t *settings, gb_error *err)
{
    const json_t *hold = json_object_get(settings, "approval_hold_seconds");
    run->held_grant = gb_grants_asked(settings);
    run->approval_hold_seconds = hold ? json_integer_value(hold) : -1;
    GB_AUTO_BUFFER names = {0};
    if (json_object_get(settings, "credentials"))
        gb_json_append(&names, json_object_get(settings, "credentials"));
    return (!run->held_grant && !hold && !names.length) ||
           gb_db_run(tx,
                     "UPDATE runs SET held_grants = $2, approval_hold_seconds = $3, "
                     "credentials = $4 WHERE run_id = $1",
                     GB_VALUES(GB_SQL_TEXT(run->id), GB_SQL_NUMBER(run->held_grant),
                               hold ? GB_SQL_NUMBER(run->approval_hold_seconds) : GB_SQL_NULL,
                               GB_SQL_TEXT(names.data)),
                     NULL, err);
}

typedef struct creation {
    gb_run *run;
    const json_t *settings;
    const gb_idempotency *once;
} creation;

static bool insert(gb_db *tx, void *context, gb_error *err)
{
    const creation *asked = context;
    const gb_idempotency *once = asked->once;
    gb_run *run = asked->run;
    if (!gb_run_find_by_key(tx, once, run, err))
        return false;
    if (*run->id)
        return true;
    gb_new_id(run->id);
    json_t *labels = json_object_get(asked->settings, "labels");
    json_t *env = json_object_get(asked->settings, "env");
    GB_AUTO_FREE char *env_text = json_object_size(env) ? json_dumps(env, JSON_COMPACT) : NULL;
    for (void *at = json_object_iter(labels); at; at = json_object_iter_next(labels, at)) {
        GB_AUTO_FREE char *label = gb_format("%s=%s", json_object_iter_key(at),
                                             json_string_value(json_object_iter_value(at)));
        if (!gb_db_run(
                tx, "INSERT INTO run_labels (run_id, label, tenant_id) VALUES ($1, $2, $3)",
                GB_VALUES(GB_SQL_TEXT(run->id), GB_SQL_TEXT(label), GB_SQL_TEXT(run->tenant_id)),
                NULL, err))
            return false;
    }
    GB_AUTO_FREE char *text = labels ? json_dumps(labels, JSON_COMPACT) : gb_copy_string("{}");
    static const char sql[] =
        "INSERT INTO runs (run_id, tenant_id, state, image, image_digest, labels, "
        "on_workspace_loss, created_at, state_changed_at, deadline_at, lease_epoch, lease_seconds, "
        "lease_expires_at, worker_id, cpu_millicores, memory_bytes, pids_max, workspace_bytes, "
        "inodes_max, wall_clock_seconds, env, key_sha256, request_sha256, keep, snapshot_id, root) "
        "SELECT $1, $2, 'active', $3, $4, $5, $6, $7, $7, $8, 1, $9, $10, $11, $12, $13, $14, $15, "
        "$16, $17, $18, NULLIF($19, ''), NULLIF($20, ''), $21, NULLIF($22, ''), "
        "$23" GB_UNLESS_TRAIL_IS_FULL("$2") " RETURNING 1";
    const gb_limits *limits = &run->limits;
    const gb_value *values = GB_VALUES(
        GB_SQL_TEXT(run->id), GB_SQL_TEXT(run->tenant_id), GB_SQL_TEXT(run->image),
        GB_SQL_TEXT(run->image_digest), GB_SQL_TEXT(text),
        GB_SQL_TEXT(run->fail_on_loss ? "fail" : "recreate"), GB_SQL_NUMBER(run->created_at_ms),
        run->deadline_at_ms ? GB_SQL_NUMBER(run->deadline_at_ms) : GB_SQL_NULL,
        GB_SQL_NUMBER(run->lease_seconds), GB_SQL_NUMBER(run->lease_expires_at_ms),
        GB_SQL_TEXT(run->worker_id), GB_SQL_NUMBER(limits->cpu_millicores),
        GB_SQL_NUMBER(limits->memory_bytes), GB_SQL_NUMBER(limits->pids_max),
        GB_SQL_NUMBER(limits->workspace_bytes), GB_SQL_NUMBER(limits->inodes_max),
        GB_SQL_NUMBER(limits->wall_clock_seconds), GB_SQL_TEXT(env_text),
        GB_SQL_TEXT(once->key_sha256), GB_SQL_TEXT(once->request_sha256), GB_SQL_NUMBER(run->keep),
        GB_SQL_TEXT(run->snapshot_id), GB_SQL_NUMBER(run->root));
    return gb_trail_insert(tx, sql, values, err) &&
           store_egress_settings(tx, run, asked->settings, err);
}

bool gb_run_create(gb_db *db, const gb_instance *self, gb_run *run, const json_t *settings,
                   const gb_idempotency *once, gb_error *err)
{
    GB_DB_FOR(run->tenant_id);
    char unshared[GB_ID_SIZE];
    gb_new_id(unshared);
    const char *lock = *once->key_sha256 ? once->key_sha256 : unshared;
    GB_SET_STRING(run->worker_id, self->id);
    run->lease_epoch = 1;
    run->lease_expires_at_ms = run->created_at_ms + run->lease_seconds * 1000;
    if (!gb_instance_admits(self, err) ||
        !gb_db_transact(db, lock, GB_DB_ORDINARY, insert, &(creation){run, settings, once}, err))
        return false;
    GB_LOG(GB_INFO, "run.created", GB_TEXT("tenant", run->tenant_id), GB_TEXT("run", run->id),
           GB_TEXT("digest", run->image_digest), GB_TEXT("root", run->root ? "yes" : NULL));
    return true;
}

static bool select_run(gb_db *db, const char *tenant_id, const char *run_id, gb_rows **rows,
                       gb_error *err)
{
    GB_DB_FOR(tenant_id);
    if (gb_is_id(run_id) && !gb_db_run(db, "SELECT " GB_RUN_COLUMNS " FROM runs WHERE run_id = $1",
                                       GB_VALUES(GB_SQL_TEXT(run_id)), rows, err))
        return false;
    if (!*rows || gb_rows_count(*rows) == 0 ||
        (tenant_id && strcmp(gb_rows_text(*rows, 0, TENANT_ID), tenant_id) != 0))
        return GB_FAIL(err, GB_NOT_FOUND, "there is no such run: POST /v1/runs makes one");
    return true;
}

bool gb_run_find(gb_db *db, const char *tenant_id, const char *run_id, gb_run *run, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!select_run(db, tenant_id, run_id, &rows, err))
        return false;
    read_row(rows, 0, run);
    return true;
}

bool gb_run_describe(gb_db *db, const char *tenant_id, const char *run_id, json_t **description,
                     gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!select_run(db, tenant_id, run_id, &rows, err))
        return false;
    *description = describe_row(rows, 0);
    return true;
}

bool gb_run_describe_new(gb_db *db, const gb_run *run, json_t **description, gb_error *err)
{
    if (!gb_run_describe(db, NULL, run->id, description, err))
        return false;
    json_object_update_new(
        *description, json_pack("{s:s, s:i, s:o, s:b}", "state", gb_run_state_names[GB_RUN_ACTIVE],
                                "lease_epoch", 1, "lease_expires_at",
                                gb_json_time(run->created_at_ms + run->lease_seconds * 1000),
                                "has_sandbox", false));
    json_object_set_new(*description, "cancelled_by", json_null());
    if (run->save_tried_at_ms && run->keep)
        json_object_update_new(
            *description, json_pack("{s:n, s:n, s:n}", "snapshot_id", "saved_at", "save_problem"));
    return true;
}

bool gb_run_read_env(gb_db *db, const gb_run *run, json_t **env, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (run->has_env && !gb_db_run(db, "SELECT env FROM runs WHERE run_id = $1 AND env IS NOT NULL",
                                   GB_VALUES(GB_SQL_TEXT(run->id)), &rows, err))
        return false;
    if (rows && gb_rows_count(rows) == 0)
        return GB_FAIL(err, GB_RUN_NOT_ACTIVE, "the run has ended: start a new one");
    *env = rows ? json_loads(gb_rows_text(rows, 0, 0), 0, NULL) : json_object();
    return *env || GB_FAIL(err, GB_INTERNAL, "the run's stored env is damaged");
}

const char *gb_run_next_workspace(const gb_run *run)
{
    if (run->keep)
        return "the files that it has kept";
    return *run->snapshot_id ? "the workspace that it began with" : "an empty workspace";
}

bool gb_run_check_epoch(const gb_run *run, uint64_t epoch, gb_error *err)
{
    return !epoch || epoch == run->lease_epoch ||
           GB_FAIL(err, GB_LEASE_LOST,
                   "the run's lease has epoch %" PRIu64 ", not %" PRIu64
                   ": leave the run to whoever resumed it",
                   run->lease_epoch, epoch);
}

bool gb_run_check_active(const gb_run *run, uint64_t epoch, gb_error *err)
{
    if (!gb_run_check_epoch(run, epoch, err))
        return false;
    if (gb_run_state_is_final(run->state))
        return GB_FAIL(err, GB_RUN_NOT_ACTIVE, "the run is %s: start a new one",
                       gb_run_state_names[run->state]);
    if (run->deadline_at_ms && run->deadline_at_ms <= gb_wall_ms())
        return GB_FAIL(err, GB_RUN_NOT_ACTIVE, "the run's deadline has passed: start a new one");
    if (run->state == GB_RUN_SUSPENDED && run->lease_expires_at_ms)
        return GB_FAIL(err, GB_LEASE_LOST,
                       "the run's lease lapsed, for want of a call or because the server "
                       "restarted: resume the run, which gives it %s",
                       gb_run_next_workspace(run));
    return run->state == GB_RUN_ACTIVE ||
           GB_FAIL(err, GB_RUN_NOT_ACTIVE, "the run is suspended: resume it, which gives it %s",
                   gb_run_next_workspace(run));
}

bool gb_runs_count_active(gb_db *db, int64_t *count, gb_error *err)
{
    uint64_t active;
    if (!gb_tenant_usage(db, NULL, GB_TENANT_ACTIVE_RUNS, &active, err))
        return false;
    *count = (int64_t)active;
    return true;
}

/* The SQL gets this file's own names of the states, and none of the caller's text. */
static bool filter_states(gb_page *page, const char *states, gb_error *err)
{
    if (!states)
        return true;
    GB_AUTO_FREE char *copy = gb_copy_string(states);
    unsigned wanted = 0;
    for (char *rest = copy, *name; (name = strsep(&rest, ","));) {
        size_t i = 0;
        while (gb_run_state_names[i] && strcmp(gb_run_state_names[i], name) != 0)
            i++;
        if (!gb_run_state_names[i])
            return GB_FAIL(err, GB_BAD_REQUEST,
                           "state takes active, suspended, finished, cancelled and expired, with "
                           "commas between");
        wanted |= 1U << i;
    }
    gb_page_index index = {"state", .prefix = "tenant_id", .prefix_value = page->tenant_id};
    gb_buffer_append_text(&page->conditions, " AND state IN (''");
    for (size_t i = 0, count = 0; gb_run_state_names[i]; i++)
        if (wanted & 1U << i) {
            gb_buffer_printf(&page->conditions, ", '%s'", gb_run_state_names[i]);
            index.choices[count++] = gb_run_state_names[i];
        }
    gb_buffer_append_text(&page->conditions, ")");
    gb_page_use_index(page, index);
    return true;
}

bool gb_runs_list(gb_db *db, const char *tenant_id, const json_t *query, json_t **reply,
                  gb_error *err)
{
    GB_AUTO_PAGE page = {"runs",         "runs",       "run_id",
                         GB_RUN_COLUMNS, describe_row, .size = "octet_length(labels)"};
    gb_page_of_tenant(&page, tenant_id, gb_member_text(query, "tenant"));
    const json_t *labels = json_object_get(query, "label");
    for (size_t i = 0; i < json_array_size(labels); i++) {
        const char *label = json_string_value(json_array_get(labels, i));
        if (!strchr(label, '='))
            return GB_FAIL(err, GB_BAD_REQUEST, "label must be NAME=VALUE");
        /* Not EXISTS, for which PostgreSQL may read all the label's rows into a hash. */
        gb_page_where(&page,
                      "(SELECT 1 FROM run_labels WHERE run_id = runs.run_id AND label = ?) = 1",
                      label);
        gb_page_use_index(
            &page, (gb_page_index){"label", {label}, "tenant_id", page.tenant_id, "run_labels"});
    }
    return filter_states(&page, gb_member_text(query, "state"), err) &&
           gb_page_fetch(&page, db, query, reply, err);
}

bool gb_runs_query(gb_db *db, const char *sql, const gb_value *values, gb_run_list *runs,
                   gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db, sql, values, &rows, err))
        return false;
    runs->count = gb_rows_count(rows);
    runs->items = gb_resize(NULL, runs->count + 1, sizeof(gb_run));
    for (size_t i = 0; i < runs->count; i++)
        read_row(rows, i, &runs->items[i]);
    return true;
}

void gb_run_list_release(gb_run_list *list)
{
    free(list->items);
    *list = (gb_run_list){0};
}

bool gb_runs_find_many(gb_db *db, const char *ids, gb_run_list *runs, gb_error *err)
{
    return gb_runs_query(
        db, "SELECT " GB_RUN_COLUMNS " FROM runs WHERE run_id = ANY (string_to_array($1, ','))",
        GB_VALUES(GB_SQL_TEXT(ids)), runs, err);
}

bool gb_run_set_approved(gb_db *db, const char *run_id, unsigned grant, gb_error *err)
{
    return gb_db_run(db, "UPDATE runs SET approved_grants = $2 WHERE run_id = $1",
                     GB_VALUES(GB_SQL_TEXT(run_id), GB_SQL_NUMBER(grant)), NULL, err);
}

/* What was stored under another choice no longer stands for the sandbox. */
bool gb_run_set_keep(gb_db *db, const char *run_id, gb_keep keep, gb_error *err)
{
    return gb_db_run(
        db, "UPDATE runs SET keep = $2, saved_mark = NULL WHERE run_id = $1 AND keep <> $2",
        GB_VALUES(GB_SQL_TEXT(run_id), GB_SQL_NUMBER(keep)), NULL, err);
}

bool gb_run_set_held_grant(gb_db *db, const char *run_id, unsigned grant, gb_error *err)
{
    return gb_db_run(db, "UPDATE runs SET held_grants = $2 WHERE run_id = $1",
                     GB_VALUES(GB_SQL_TEXT(run_id), GB_SQL_NUMBER(grant)), NULL, err);
}

bool gb_run_read_credentials(gb_db *db, const char *run_id, json_t **names, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db, "SELECT credentials FROM runs WHERE run_id = $1 AND credentials IS NOT NULL",
                   GB_VALUES(GB_SQL_TEXT(run_id)), &rows, err))
        return false;
    *names = gb_rows_count(rows) ? json_loads(gb_rows_text(rows, 0, 0), 0, NULL) : json_array();
    return true;
}

bool gb_run_read_egress(gb_db *db, const char *run_id, gb_run_egress *egress, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   "SELECT approved_grants, environment_id, sandbox_egress FROM runs "
                   "WHERE run_id = $1",
                   GB_VALUES(GB_SQL_TEXT(run_id)), &rows, err))
        return false;
    if (gb_rows_count(rows) == 0)
        return GB_FAIL(err, GB_NOT_FOUND, "the run is gone: start a new one");
    const char *lists = gb_rows_text(rows, 0, 2);
    *egress =
        (gb_run_egress){(unsigned)gb_rows_number(rows, 0, 0), gb_rows_text(rows, 0, 1) != NULL,
                        lists ? gb_copy_string(lists) : NULL};
    return true;
}

bool gb_run_set_lease_seconds(gb_db *db, const char *run_id, const char *label, uint64_t seconds,
                              gb_error *err)
{
    return gb_db_run(db,
                     "UPDATE runs SET lease_seconds = $2 WHERE run_id = $1 AND EXISTS "
                     "(SELECT 1 FROM run_labels WHERE run_id = $1 AND label = $3)",
                     GB_VALUES(GB_SQL_TEXT(run_id), GB_SQL_NUMBER(seconds), GB_SQL_TEXT(label)),
                     NULL, err);
}
