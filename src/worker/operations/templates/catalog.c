#include "worker/operations/templates/catalog.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/id.h"
#include "base/log.h"
#include "ports/values.h"
#include "worker/calls/audit.h"
#include "worker/operations/templates/cache.h"

#include <string.h>

#define BUILDS_MAX 10000 /* of one tenant */
#define TAGS_MAX 1000    /* of one template */
#define LOGS_KEPT 200    /* of one tenant's latest builds */

#define UNTAGGED                                                                                   \
    "FROM template_builds WHERE ($1 = '' OR tenant_id = $1) AND alive_at < $2 AND "                \
    "($3 = '' OR state = $3) AND "                                                                 \
    "state <> 'building' AND NOT EXISTS (SELECT 1 FROM template_tags WHERE "                       \
    "template_tags.build_id = template_builds.build_id)"

/* One lock orders all changes to the catalogue, since they are few and short. */
static bool change(gb_db *db, bool (*work)(gb_db *tx, void *context, gb_error *err), void *context,
                   gb_error *err)
{
    return gb_db_transact(db, "templates", GB_DB_SYNCED, work, context, err);
}

static char *text_of(const json_t *value)
{
    gb_buffer text = {0};
    gb_json_append(&text, value);
    return gb_buffer_take(&text);
}

void gb_template_release(gb_template *template)
{
    json_decref(template->limits);
    json_decref(template->settings);
}

json_t *gb_template_limits(const gb_limits *defaults, json_t *asked)
{
    json_t *limits = json_object();
    for (const gb_limit_field *field = gb_limit_fields; field < gb_limit_fields + GB_LIMIT_COUNT;
         field++)
        json_object_set_new(limits, field->name,
                            json_integer((json_int_t)gb_limit_get(defaults, field)));
    json_object_update(limits, asked);
    return limits;
}

bool gb_template_find(gb_db *db, const gb_principal *principal, const char *reference,
                      gb_template *template, gb_error *err)
{
    GB_DB_FOR(principal->tenant_id);
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_principal_require(principal, GB_SCOPE_SANDBOX_EXECUTE, err))
        return false;
    if (!gb_template_name_parse(reference, &template->named, err)) {
        *template->named.name = '\0'; /* or a bad tag would pass for none */
        return GB_FAIL(err, GB_NOT_FOUND, "the template was not found: none can have that name");
    }
    if (!gb_db_run(db,
                   "SELECT template_id, name FROM templates WHERE tenant_id = $1 AND "
                   "(template_id = $2 OR name = $2) ORDER BY template_id <> $2",
                   GB_VALUES(GB_SQL_TEXT(principal->tenant_id), GB_SQL_TEXT(template->named.name)),
                   &rows, err))
        return false;
    if (!gb_rows_count(rows))
        return GB_FAIL(err, GB_NOT_FOUND, "template '%s' not found", template->named.name);
    GB_SET_STRING(template->id, gb_rows_text(rows, 0, 0));
    GB_SET_STRING(template->named.name, gb_rows_text(rows, 0, 1));
    return true;
}

bool gb_template_find_build(gb_db *db, gb_template *template, gb_error *err)
{
    const char *tag = *template->named.tag ? template->named.tag : GB_DEFAULT_TAG;
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   "SELECT build_id, snapshot, COALESCE(memory_snapshot, ''), limits, settings "
                   "FROM template_builds WHERE template_id = $1 AND state = 'ready' AND build_id = "
                   "COALESCE((SELECT build_id FROM template_tags WHERE template_id = $1 AND "
                   "tag = $2), $2)",
                   GB_VALUES(GB_SQL_TEXT(template->id), GB_SQL_TEXT(tag)), &rows, err))
        return false;
    if (!gb_rows_count(rows))
        return GB_FAIL(err, GB_NOT_FOUND, "tag '%s' does not exist for template '%s'", tag,
                       template->named.name);
    GB_SET_STRING(template->build_id, gb_rows_text(rows, 0, 0));
    GB_SET_STRING(template->snapshot, gb_rows_text(rows, 0, 1));
    GB_SET_STRING(template->memory_snapshot, gb_rows_text(rows, 0, 2));
    template->limits = json_loads(gb_rows_text(rows, 0, 3), 0, NULL);
    template->settings = json_loads(gb_rows_text(rows, 0, 4), 0, NULL);
    return true;
}

typedef struct new_build {
    const char *tenant_id;
    gb_template *template;
    const json_t *tags;
} new_build;

static bool insert_template(gb_db *tx, const char *tenant_id, gb_template *template, gb_error *err)
{
    unsigned char bytes[32];
    char secret[2 * sizeof bytes + 1];
    gb_random(bytes, sizeof bytes);
    gb_hex(bytes, sizeof bytes, secret);
    gb_new_id(template->id);
    GB_AUTO(gb_rows) *rows = NULL;
    return gb_db_run(tx,
                     "INSERT INTO templates (template_id, tenant_id, name, secret, created_at) "
                     "VALUES ($1, $2, $3, $4, $5) ON CONFLICT (tenant_id, name) DO UPDATE SET "
                     "name = excluded.name RETURNING template_id",
                     GB_VALUES(GB_SQL_TEXT(template->id), GB_SQL_TEXT(tenant_id),
                               GB_SQL_TEXT(template->named.name), GB_SQL_TEXT(secret),
                               GB_SQL_NUMBER(gb_wall_ms())),
                     &rows, err) &&
           GB_SET_STRING(template->id, gb_rows_text(rows, 0, 0));
}

static bool insert_build(gb_db *tx, void *context, gb_error *err)
{
    const new_build *build = context;
    gb_template *template = build->template;
    gb_value tenant = GB_SQL_TEXT(build->tenant_id);
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(tx, "SELECT COUNT(*) FROM template_builds WHERE tenant_id = $1",
                   GB_VALUES(tenant), &rows, err))
        return false;
    if (gb_rows_number(rows, 0, 0) >= BUILDS_MAX)
        return GB_FAIL(
            err, GB_QUOTA_EXCEEDED,
            "the tenant has %d builds of templates, which is the most: delete a template",
            BUILDS_MAX);
    GB_AUTO_FREE char *tags = text_of(build->tags);
    GB_AUTO_FREE char *limits = text_of(template->limits);
    gb_new_id(template->build_id);
    return insert_template(tx, build->tenant_id, template, err) &&
           gb_db_run(tx,
                     "INSERT INTO template_builds (build_id, tenant_id, template_id, state, tags, "
                     "limits, alive_at) VALUES ($1, $2, $3, 'waiting', $4, $5, $6)",
                     GB_VALUES(GB_SQL_TEXT(template->build_id), tenant, GB_SQL_TEXT(template->id),
                               GB_SQL_TEXT(tags), GB_SQL_TEXT(limits), GB_SQL_NUMBER(gb_wall_ms())),
                     NULL, err) &&
           gb_db_run(tx,
                     "DELETE FROM template_log WHERE build_id IN (SELECT build_id FROM "
                     "template_builds WHERE tenant_id = $1 ORDER BY build_id DESC "
                     "LIMIT $2 OFFSET $3)",
                     GB_VALUES(tenant, GB_SQL_NUMBER(BUILDS_MAX), GB_SQL_NUMBER(LOGS_KEPT)), NULL,
                     err);
}

bool gb_template_add_build(gb_db *db, const gb_principal *principal, gb_template *template,
                           json_t *tags, gb_error *err)
{
    GB_DB_FOR(principal->tenant_id);
    if (*template->named.tag)
        json_array_insert_new(tags, 0, json_string(template->named.tag));
    if (!json_array_size(tags))
        json_array_append_new(tags, json_string(GB_DEFAULT_TAG));
    return gb_principal_require(principal, GB_SCOPE_SANDBOX_EXECUTE, err) &&
           change(db, insert_build, &(new_build){principal->tenant_id, template, tags}, err);
}

typedef struct tagging {
    const char *template_id, *build_id; /* the second is NULL to remove them */
    const json_t *tags;
} tagging;

/* A build that loses its tag stays for a while, since a caller may just have looked its id up. */
static bool move_tag(gb_db *tx, const tagging *self, const char *tag, gb_error *err)
{
    gb_value id = GB_SQL_TEXT(self->template_id), now = GB_SQL_NUMBER(gb_wall_ms());
    return gb_db_run(tx,
                     "UPDATE template_builds SET alive_at = $3 WHERE build_id IN (SELECT build_id "
                     "FROM template_tags WHERE template_id = $1 AND tag = $2)",
                     GB_VALUES(id, GB_SQL_TEXT(tag), now), NULL, err) &&
           gb_db_run(tx, "DELETE FROM template_tags WHERE template_id = $1 AND tag = $2",
                     GB_VALUES(id, GB_SQL_TEXT(tag)), NULL, err) &&
           (!self->build_id ||
            gb_db_run(tx,
                      "INSERT INTO template_tags (template_id, tag, build_id, created_at) SELECT "
                      "template_id, $2, build_id, $3 FROM template_builds WHERE build_id = $1",
                      GB_VALUES(GB_SQL_TEXT(self->build_id), GB_SQL_TEXT(tag), now), NULL, err));
}

static bool move_tags(gb_db *tx, void *context, gb_error *err)
{
    const tagging *self = context;
    for (size_t i = 0; i < json_array_size(self->tags); i++)
        if (!move_tag(tx, self, json_string_value(json_array_get(self->tags, i)), err))
            return false;
    GB_AUTO(gb_rows) *rows = NULL;
    return gb_db_run(tx, "SELECT COUNT(*) FROM template_tags WHERE template_id = $1",
                     GB_VALUES(GB_SQL_TEXT(self->template_id)), &rows, err) &&
           (gb_rows_number(rows, 0, 0) <= TAGS_MAX ||
            GB_FAIL(err, GB_QUOTA_EXCEEDED, "a template may have %d tags: remove one", TAGS_MAX));
}

typedef struct finishing {
    const char *build_id, *settings;
} finishing;

static bool finish(gb_db *tx, void *context, gb_error *err)
{
    const finishing *self = context;
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(tx,
                   "UPDATE template_builds SET state = 'ready', settings = $2 WHERE build_id = $1 "
                   "AND state = 'building' RETURNING template_id, tags",
                   GB_VALUES(GB_SQL_TEXT(self->build_id), GB_SQL_TEXT(self->settings)), &rows, err))
        return false;
    if (!gb_rows_count(rows))
        return GB_FAIL(err, GB_NOT_FOUND, "the build was deleted or given up");
    json_auto_t *tags = json_loads(gb_rows_text(rows, 0, 1), 0, NULL);
    return move_tags(tx, &(tagging){gb_rows_text(rows, 0, 0), self->build_id, tags}, err);
}

bool gb_template_finish_build(gb_db *db, const gb_principal *principal, const char *build_id,
                              const json_t *settings, gb_error *err)
{
    GB_DB_FOR(principal->tenant_id);
    GB_AUTO_FREE char *text = text_of(settings);
    return change(db, finish, &(finishing){build_id, text}, err);
}

bool gb_templates_list(gb_db *db, const gb_principal *principal, json_t **templates, gb_error *err)
{
    GB_DB_FOR(principal->tenant_id);
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_principal_require(principal, GB_SCOPE_SANDBOX_EXECUTE, err) ||
        !gb_db_run(db,
                   "SELECT template_id, name, (SELECT MAX(build_id) FROM template_builds WHERE "
                   "template_builds.template_id = templates.template_id), created_at "
                   "FROM templates WHERE tenant_id = $1 ORDER BY name",
                   GB_VALUES(GB_SQL_TEXT(principal->tenant_id)), &rows, err))
        return false;
    *templates = json_array();
    for (size_t i = 0; i < gb_rows_count(rows); i++)
        json_array_append_new(*templates,
                              json_pack("{s:s, s:s, s:s?, s:o}", "templateID",
                                        gb_rows_text(rows, i, 0), "name", gb_rows_text(rows, i, 1),
                                        "buildID", gb_rows_text(rows, i, 2), "createdAt",
                                        gb_json_time(gb_rows_number(rows, i, 3))));
    return true;
}

bool gb_template_list_tags(gb_db *db, const gb_template *template, json_t **tags, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db,
                   "SELECT tag, build_id, created_at FROM template_tags WHERE template_id = $1 "
                   "ORDER BY tag",
                   GB_VALUES(GB_SQL_TEXT(template->id)), &rows, err))
        return false;
    *tags = json_array();
    for (size_t i = 0; i < gb_rows_count(rows); i++)
        json_array_append_new(*tags, json_pack("{s:s, s:s, s:o}", "tag", gb_rows_text(rows, i, 0),
                                               "buildID", gb_rows_text(rows, i, 1), "createdAt",
                                               gb_json_time(gb_rows_number(rows, i, 2))));
    return true;
}

/* The audit trail is by run, so a change is recorded under the template's latest build. */
static bool change_audited(gb_worker *worker, const gb_principal *principal,
                           const gb_template *template, const char *action,
                           bool (*work)(gb_db *tx, void *context, gb_error *err), tagging what,
                           gb_error *err)
{
    GB_DB_FOR(principal->tenant_id);
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(worker->db,
                   "SELECT COALESCE(MAX(run_id), '') FROM template_builds WHERE template_id = $1",
                   GB_VALUES(GB_SQL_TEXT(template->id)), &rows, err) ||
        !change(worker->db, work, &what, err))
        return false;
    json_auto_t *audited = json_pack("{s:s, s:s*, s:O*}", "template", template->named.name,
                                     "build_id", what.build_id, "tags", what.tags);
    GB_LOG(GB_INFO, "template.changed", GB_TEXT("tenant", principal->tenant_id),
           GB_TEXT("template", template->named.name), GB_TEXT("action", action),
           GB_TEXT("token", principal->token_id));
    gb_audit_refusal(worker, &(gb_caller){principal, .run_id = gb_rows_text(rows, 0, 0)}, action,
                     audited, GB_OK);
    return true;
}

bool gb_template_add_tags(gb_worker *worker, const gb_principal *principal,
                          const gb_template *template, const json_t *tags, gb_error *err)
{
    return change_audited(worker, principal, template, "templates.tag", move_tags,
                          (tagging){template->id, template->build_id, tags}, err);
}

bool gb_template_remove_tags(gb_worker *worker, const gb_principal *principal,
                             const gb_template *template, const json_t *tags, gb_error *err)
{
    return change_audited(worker, principal, template, "templates.untag", move_tags,
                          (tagging){template->id, NULL, tags}, err);
}

static bool run_all(gb_db *tx, const char *const *statements, const gb_value *values, gb_error *err)
{
    for (; *statements; statements++)
        if (!gb_db_run(tx, *statements, values, NULL, err))
            return false;
    return true;
}

static bool delete_rows(gb_db *tx, void *context, gb_error *err)
{
    static const char *const statements[] = {
        ("DELETE FROM template_log WHERE build_id IN "
         "(SELECT build_id FROM template_builds WHERE template_id = $1)"),
        "DELETE FROM template_tags WHERE template_id = $1",
        "DELETE FROM template_builds WHERE template_id = $1",
        "DELETE FROM templates WHERE template_id = $1",
        NULL,
    };
    const tagging *self = context;
    return run_all(tx, statements, GB_VALUES(GB_SQL_TEXT(self->template_id)), err);
}

bool gb_template_delete(gb_worker *worker, const gb_principal *principal,
                        const gb_template *template, gb_error *err)
{
    if (!change_audited(worker, principal, template, "templates.delete", delete_rows,
                        (tagging){.template_id = template->id}, err))
        return false;
    gb_error left_to_the_sweep;
    gb_build_cache_trim(worker, principal->tenant_id, false, &left_to_the_sweep);
    return true;
}

static bool delete_untagged(gb_db *tx, void *values, gb_error *err)
{
    static const char *const statements[] = {
        "DELETE FROM template_log WHERE build_id IN (SELECT build_id " UNTAGGED ")",
        "DELETE " UNTAGGED,
        NULL,
    };
    return run_all(tx, statements, values, err) &&
           gb_db_run(tx,
                     "DELETE FROM templates WHERE NOT EXISTS (SELECT 1 FROM template_builds WHERE "
                     "template_builds.template_id = templates.template_id)",
                     NULL, NULL, err);
}

bool gb_templates_expire(gb_db *db, const char *tenant_id, int64_t before_ms, bool only_ready,
                         gb_error *err)
{
    gb_value values[] = {GB_SQL_TEXT(tenant_id ? tenant_id : ""),
                         GB_SQL_NUMBER(before_ms),
                         GB_SQL_TEXT(only_ready ? "ready" : ""),
                         {0}};
    GB_AUTO(gb_rows) *rows = NULL;
    return gb_db_run(db, "SELECT 1 " UNTAGGED " LIMIT 1", values, &rows, err) &&
           (!gb_rows_count(rows) || change(db, delete_untagged, values, err));
}
