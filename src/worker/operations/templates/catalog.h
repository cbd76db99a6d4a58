/* Which templates a tenant has. A template is a name for builds, and each of its tags points at one
 * that is ready. A build is a snapshot with settings:
 *
 *   {"user", "workdir"?, "env": {...}, "start"?, "ready"?}
 *
 * Each function that takes a principal checks its scope, and sees only its tenant. */
#ifndef GB_WORKER_OPERATIONS_TEMPLATES_CATALOG_H
#define GB_WORKER_OPERATIONS_TEMPLATES_CATALOG_H

#include "worker/common/principal.h"
#include "worker/operations/templates/plan.h"
#include "worker/worker.h"

typedef struct gb_template {
    char id[GB_ID_SIZE];
    gb_template_name named; /* with the tag that it was asked for by */
    char build_id[GB_ID_SIZE];
    char snapshot[GB_ID_SIZE], memory_snapshot[GB_ID_SIZE]; /* the second may be empty */
    json_t *limits, *settings;
} gb_template;

#define GB_AUTO_TEMPLATE GB_CLEANUP(gb_template_release) gb_template

void gb_template_release(gb_template *template);

/* `reference` is a name or an id, with an optional :TAG. The first sets only `id` and `named`, and
 * fails with GB_NOT_FOUND. The second also takes a build's id for a tag. */
bool gb_template_find(gb_db *db, const gb_principal *principal, const char *reference,
                      gb_template *template, gb_error *err);
bool gb_template_find_build(gb_db *db, gb_template *template, gb_error *err);

/* Adds a build that waits for its plan, and its template if that is new. `template` brings `named`
 * and `limits`, and gets both ids. `tags` is an array, which gets the name's tag or the default. */
bool gb_template_add_build(gb_db *db, const gb_principal *principal, gb_template *template,
                           json_t *tags, gb_error *err);

/* Makes a build ready, and moves its tags to it. */
bool gb_template_finish_build(gb_db *db, const gb_principal *principal, const char *build_id,
                              const json_t *settings, gb_error *err);

/* Arrays of {templateID, name, buildID, createdAt}, and of {tag, buildID, createdAt}. */
bool gb_templates_list(gb_db *db, const gb_principal *principal, json_t **templates, gb_error *err);
bool gb_template_list_tags(gb_db *db, const gb_template *template, json_t **tags, gb_error *err);

/* `template` is the principal's. To add tags, it must have its build. */
bool gb_template_add_tags(gb_worker *worker, const gb_principal *principal,
                          const gb_template *template, const json_t *tags, gb_error *err);
bool gb_template_remove_tags(gb_worker *worker, const gb_principal *principal,
                             const gb_template *template, const json_t *tags, gb_error *err);

/* Sandboxes that started from it go on. A build that is under way fails at its next step. */
bool gb_template_delete(gb_worker *worker, const gb_principal *principal,
                        const gb_template *template, gb_error *err);

/* Deletes the builds that have no tag and were last alive before that time: of one tenant, or with
 * NULL of all. A template goes with its last build. */
bool gb_templates_expire(gb_db *db, const char *tenant_id, int64_t before_ms, bool only_ready,
                         gb_error *err);

/* A new object of all the limits: those of the object `asked`, and otherwise the defaults. */
json_t *gb_template_limits(const gb_limits *defaults, json_t *asked);

#endif
