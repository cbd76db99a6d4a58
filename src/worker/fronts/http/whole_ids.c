/* Replaces the start or the end of an id with all of it, so that no handler sees a short one. */
#include "base/text.h"
#include "worker/fronts/http/exchange.h"
#include "worker/runs/short_ids.h"

#include <string.h>

typedef struct place {
    const char *name;
    gb_id_kind kind;
} place;

static const place paths[] = {
    {"/v1/runs/{", GB_ID_OF_RUN},
    {"/v1/approvals/{", GB_ID_OF_APPROVAL},
    {"/v1/artifacts/{", GB_ID_OF_ARTIFACT},
    {"/v1/snapshots/{", GB_ID_OF_SNAPSHOT},
};

static const place fields[] = {
    {"run", GB_ID_OF_RUN},
    {"run_id", GB_ID_OF_RUN},
    {"snapshot", GB_ID_OF_SNAPSHOT},
};

static bool complete(const gb_http_request *request, const place *at, const char *given,
                     char whole[GB_ID_SIZE], gb_error *err)
{
    return gb_short_id_complete(request->worker->db, gb_principal_sees(&request->principal),
                                at->kind, given, whole, err);
}

bool gb_complete_path_id(gb_http_request *request, gb_error *err)
{
    char whole[GB_ID_SIZE] = "";
    for (const place *at = paths; at < paths + GB_COUNT(paths); at++)
        if (gb_starts_with(request->route->path, at->name) &&
            !complete(request, at, request->parameters[0], whole, err))
            return false;
    if (*whole) {
        free(request->parameters[0]);
        request->parameters[0] = gb_copy_string(whole);
    }
    return true;
}

bool gb_complete_field_ids(const gb_http_request *request, json_t *object, gb_error *err)
{
    if (((const gb_exchange *)request)->dialect)
        return true; /* its fields are not ours */
    for (const place *at = fields; at < fields + GB_COUNT(fields); at++) {
        const char *given = gb_member_text(object, at->name);
        char whole[GB_ID_SIZE] = "";
        if (given && !complete(request, at, given, whole, err))
            return false;
        if (*whole)
            json_object_set_new(object, at->name, json_string(whole));
    }
    return true;
}
