#include "cli/runs.h"

#include "base/error.h"
#include "base/id.h"
#include "base/text.h"
#include "cli/listing.h"

#include <stdio.h>
#include <string.h>

char *gb_run_target(const char *run_id, const char *rest)
{
    return gb_format("/v1/runs/%s/%s", run_id, rest);
}

char *gb_run_file_target(const char *run_id, const char *path)
{
    GB_AUTO_FREE char *escaped = gb_escape_name(path);
    GB_AUTO_BUFFER rest = {0};
    gb_buffer_append_text(&rest, "files");
    for (char *names = escaped, *name; (name = strsep(&names, "/"));) {
        gb_buffer_append_text(&rest, "/");
        gb_append_url_encoded(&rest, name);
    }
    return gb_run_target(run_id, rest.data);
}

bool gb_run_named(const char *given, char id[GB_ID_SIZE], gb_error *err)
{
    GB_AUTO_FREE char *shown = gb_printable(given);
    return gb_is_id(given)
               ? gb_set_string(id, GB_ID_SIZE, given)
               : GB_FAIL(err, GB_BAD_REQUEST, "\"%s\" is no run id: see \"glovebox ps\"", shown);
}

bool gb_run_advise(gb_error *err)
{
    if (err->status != GB_LEASE_LOST && err->status != GB_RUN_NOT_ACTIVE &&
        err->status != GB_WORKSPACE_LOST)
        return false;
    bool resumable = strstr(err->message, "resume it") || strstr(err->message, "resume the run");
    return GB_FAIL(err, err->status, "%s (use \"glovebox %s\")", err->message,
                   resumable ? "resume" : "start");
}

bool gb_run_id(const json_t *run, char id[GB_ID_SIZE], gb_error *err)
{
    const char *given = gb_json_string(json_object_get(run, "run_id"));
    if (!gb_is_id(given))
        return GB_FAIL(err, GB_INTERNAL, "the server described a run without a valid run_id");
    return gb_set_string(id, GB_ID_SIZE, given);
}

bool gb_client_act_on_run(gb_client *client, const char *run_id, const char *action, gb_error *err)
{
    GB_AUTO_FREE char *target = gb_run_target(run_id, action);
    return gb_client_post(client, target, NULL, NULL, err);
}

bool gb_client_await_on_run(gb_client *client, const char *run_id, const char *action,
                            const json_t *body, json_t **reply, gb_error *err)
{
    GB_AUTO_FREE char *target = gb_run_target(run_id, action);
    json_auto_t *empty = json_object();
    return gb_client_send(client, &(gb_request){"POST", target, .json = body ? body : empty}, reply,
                          err);
}

void gb_print_sandbox_events(const json_t *result, const char *killed_by)
{
    const json_t *events = json_object_get(result, "sandbox_events");
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        GB_AUTO_FREE char *kind = gb_show_text(json_object_get(event, "kind"));
        GB_AUTO_FREE char *message = gb_show_text(json_object_get(event, "message"));
        if (!killed_by || strcmp(kind, killed_by) != 0)
            fprintf(stderr, "glovebox: sandbox (%s): %s\n", kind, message);
    }
}

bool gb_client_list_runs(gb_client *client, bool with_ended, const char *label, json_t **runs,
                         gb_error *err)
{
    GB_AUTO_BUFFER parameters = {0};
    gb_add_parameter(&parameters, "state", with_ended ? NULL : "active,suspended");
    gb_add_parameter(&parameters, "label", label);
    return gb_fetch_pages(client, "/v1/runs", parameters.data, "runs", SIZE_MAX, runs, err);
}
