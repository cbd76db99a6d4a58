/* Templates: their names, tags, uploads and builds. */
#include "base/error.h"
#include "base/text.h"
#include "worker/fronts/e2b/replies.h"
#include "worker/operations/snapshots.h"
#include "worker/operations/templates/builds.h"
#include "worker/operations/templates/origin.h"
#include "worker/operations/templates/uploads.h"

#include <string.h>

#define TAGS_MAX 32 /* in one request */

static bool find(gb_http_request *request, const char *reference, gb_template *template,
                 gb_error *err)
{
    return gb_template_find(request->worker->db, &request->principal, reference, template, err);
}

static bool refuse_maximum(const gb_config *config, const json_t *value, gb_error *err)
{
    (void)config, (void)value;
    return GB_FAIL(err, GB_BAD_REQUEST,
                   "Glovebox cannot enforce maxCpuCount or maxMemoryMB: only the tenant's ceilings "
                   "bound the sandboxes of a template");
}

static const gb_field create_fields[] = {
    {"name", GB_STRING, .optional = true},
    {"alias", GB_STRING, .about = "What older clients call the name.", .optional = true},
    {"tags", GB_ARRAY, .optional = true, .maximum = TAGS_MAX, .element = &gb_template_tag_field},
    {"cpuCount", GB_INTEGER, .optional = true, .minimum = 1, .maximum = 1024},
    {"memoryMB", GB_INTEGER, .optional = true, .minimum = 1, .maximum = 1 << 24},
    {"maxCpuCount", GB_INTEGER, .optional = true, .check = refuse_maximum},
    {"maxMemoryMB", GB_INTEGER, .optional = true, .check = refuse_maximum},
    {0},
};

static bool create(gb_http_request *request, gb_error *err)
{
    const json_t *body = request->body;
    const char *name = gb_member_text(body, json_object_get(body, "name") ? "name" : "alias");
    json_int_t millicores = (json_int_t)gb_member_number(body, "cpuCount", 0) * 1000;
    json_int_t memory_bytes = (json_int_t)gb_member_number(body, "memoryMB", 0) << 20;
    json_auto_t *tags = json_array();
    json_array_extend(tags, json_object_get(body, "tags"));
    GB_AUTO_TEMPLATE template = {
        .limits = json_pack("{s:o*, s:o*}", "cpu_millicores",
                            millicores ? json_integer(millicores) : NULL, "memory_bytes",
                            memory_bytes ? json_integer(memory_bytes) : NULL)};
    if (!gb_template_name_parse(name ? name : "", &template.named, err) ||
        !gb_template_add_build(request->worker->db, &request->principal, &template, tags, err))
        return false;
    name = template.named.name;
    return gb_reply_json(request, json_pack("{s:s, s:s, s:b, s:[s], s:[s], s:O}", "templateID",
                                            template.id, "buildID", template.build_id, "public",
                                            false, "names", name, "aliases", name, "tags", tags));
}

static bool start(gb_http_request *request, gb_error *err)
{
    GB_AUTO_TEMPLATE template = {0};
    return find(request, request->parameters[0], &template, err) &&
           gb_build_start(request->worker, &request->principal, &template, request->parameters[1],
                          request->body, err) &&
           gb_reply_json(request, json_object());
}

static const gb_field status_query[] = {{"logsOffset", GB_INTEGER, .optional = true}, {0}};

static bool show_status(gb_http_request *request, gb_error *err)
{
    GB_AUTO_TEMPLATE template = {0};
    json_auto_t *build = NULL;
    if (!find(request, request->parameters[0], &template, err) ||
        !gb_build_describe(request->worker->db, &template, request->parameters[1],
                           gb_member_number(request->query, "logsOffset", 0), &build, err))
        return false;
    json_t *entries = json_object_get(build, "log"), *lines = json_array();
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_object_set_new(json_array_get(entries, i), "level", json_string("info"));
        json_array_append(lines, json_object_get(json_array_get(entries, i), "message"));
    }
    json_t *reason = json_pack("{s:O, s:O*}", "message", json_object_get(build, "reason"), "step",
                               json_object_get(build, "failed_step"));
    return gb_reply_json(request, json_pack("{s:s, s:s, s:O, s:o, s:O, s:o*}", "templateID",
                                            template.id, "buildID", request->parameters[1],
                                            "status", json_object_get(build, "state"), "logs",
                                            lines, "logEntries", entries, "reason", reason));
}

static bool offer_upload(gb_http_request *request, gb_error *err)
{
    const char *host = gb_http_header(request, "Host"), *hash = request->parameters[1];
    const char *scheme = gb_http_header(request, "X-Forwarded-Proto");
    GB_AUTO_TEMPLATE template = {0};
    GB_AUTO_FREE char *query = NULL;
    bool present;
    if (!host || !gb_is_utf8(host, strlen(host)))
        return GB_FAIL(err, GB_BAD_REQUEST, "send a Host header, from which the URL is made");
    if (!find(request, request->parameters[0], &template, err) ||
        !gb_upload_permit(request->worker, &request->principal, &template, hash, &present, &query,
                          err))
        return false;
    bool secure = request->worker->config->worker.certificate_file ||
                  (scheme && strcmp(scheme, "https") == 0);
    return gb_reply_json(
        request, json_pack("{s:b, s:o}", "present", present, "url",
                           json_sprintf("http%s://%s/templates/%s/files/%s?%s", secure ? "s" : "",
                                        host, template.id, hash, query)));
}

static void release_upload(void *upload, gb_status outcome)
{
    (void)outcome;
    gb_upload_free(upload);
}

static bool begin_upload(gb_http_request *request, gb_error *err)
{
    const char *hash = request->parameters[1];
    gb_upload *upload;
    if (!gb_upload_authenticate(request->worker, request->parameters[0], hash, request->query,
                                &request->principal, err) ||
        !gb_http_admit(request, 1, err) ||
        !gb_upload_open(request->worker, &request->principal, hash, request->query,
                        request->body_bytes, &upload, err))
        return false;
    request->state = upload;
    request->release = release_upload;
    return true;
}

static bool receive_upload(gb_http_request *request, const char *data, size_t size, gb_error *err)
{
    return gb_upload_write(request->state, data, size, err);
}

static bool commit_upload(gb_http_request *request, gb_error *err)
{
    return gb_upload_commit(request->state, err) && gb_reply_json(request, json_object());
}

/* Clients build a template unless this finds it, so one with no build that is ready is missing. */
static bool show_alias(gb_http_request *request, gb_error *err)
{
    const char *name = request->parameters[0];
    GB_AUTO_TEMPLATE template = {0};
    json_auto_t *found = NULL;
    json_auto_t *unused = json_object();
    bool is_built = find(request, name, &template, err);
    if (is_built && !*template.named.tag) {
        if (!gb_template_list_tags(request->worker->db, &template, &found, err))
            return false;
        if (!json_array_size(found))
            return GB_FAIL(err, GB_NOT_FOUND, "template '%s' has no build that is ready", name);
    } else if (!gb_template_resolve(request->worker, &request->principal, name, false, unused,
                                    unused, err)) {
        return false;
    }
    return gb_reply_json(request, json_pack("{s:s, s:b}", "templateID",
                                            is_built ? template.id : name, "public", false));
}

static bool list(gb_http_request *request, gb_error *err)
{
    json_t *templates;
    if (!gb_templates_list(request->worker->db, &request->principal, &templates, err))
        return false;
    for (size_t i = 0; i < json_array_size(templates); i++) {
        json_t *template = json_array_get(templates, i), *name = json_object_get(template, "name");
        json_object_update_new(template, json_pack("{s:[O], s:[O], s:b}", "names", name, "aliases",
                                                   name, "public", false));
    }
    return gb_reply_json(request, templates);
}

static bool list_tags(gb_http_request *request, gb_error *err)
{
    GB_AUTO_TEMPLATE template = {0};
    json_t *tags;
    return find(request, request->parameters[0], &template, err) &&
           gb_template_list_tags(request->worker->db, &template, &tags, err) &&
           gb_reply_json(request, tags);
}

#define TAGS_FIELD                                                                                 \
    {                                                                                              \
        "tags", GB_ARRAY, .minimum = 1, .maximum = TAGS_MAX, .element = &gb_template_tag_field     \
    }

static const gb_field tag_fields[] = {{"target", .type = GB_STRING}, TAGS_FIELD, {0}};
static const gb_field untag_fields[] = {{"name", .type = GB_STRING}, TAGS_FIELD, {0}};

static bool add_tags(gb_http_request *request, gb_error *err)
{
    GB_AUTO_TEMPLATE template = {0};
    json_t *tags = json_object_get(request->body, "tags");
    return find(request, gb_member_text(request->body, "target"), &template, err) &&
           gb_template_find_build(request->worker->db, &template, err) &&
           gb_template_add_tags(request->worker, &request->principal, &template, tags, err) &&
           gb_reply_json(request,
                         json_pack("{s:s, s:O}", "buildID", template.build_id, "tags", tags));
}

static bool remove_tags(gb_http_request *request, gb_error *err)
{
    GB_AUTO_TEMPLATE template = {0};
    return find(request, gb_member_text(request->body, "name"), &template, err) &&
           gb_template_remove_tags(request->worker, &request->principal, &template,
                                   json_object_get(request->body, "tags"), err) &&
           gb_e2b_reply_empty(request);
}

/* A snapshot serves as a template too. Even an operator's key reaches only its own tenant here. */
static bool remove_template(gb_http_request *request, gb_error *err)
{
    const char *name = request->parameters[0];
    gb_principal principal = request->principal;
    principal.scopes = GB_SCOPE_SANDBOX_EXECUTE;
    GB_AUTO_TEMPLATE template = {0};
    json_auto_t *snapshot = NULL;
    if (!find(request, name, &template, err))
        return err->status == GB_NOT_FOUND &&
               gb_snapshot_remove(request->worker, &principal, name, &snapshot, err) &&
               gb_e2b_reply_empty(request);
    if (*template.named.tag)
        return GB_FAIL(
            err, GB_BAD_REQUEST,
            "this deletes every build: leave the tag out, or use DELETE /templates/tags");
    return gb_template_delete(request->worker, &principal, &template, err) &&
           gb_e2b_reply_empty(request);
}

#define SCOPES .scopes = GB_SCOPE_SANDBOX_EXECUTE

/* A fixed word comes before a parameter in the same place. */
const gb_route gb_e2b_routes_templates[] = {
    {"POST", "/v3/templates", "e2bTemplateCreate", SCOPES, .body = create_fields, .status = 202,
     .handle = create},
    {"POST", "/v2/templates/{template}/builds/{build}", "e2bTemplateStart", SCOPES,
     .body = gb_build_plan_fields, .status = 202, .handle = start},
    {"GET", "/templates/{template}/builds/{build}/status", "e2bTemplateShowStatus", SCOPES,
     .query = status_query, .handle = show_status},
    {"GET", "/templates/{template}/files/{hash}", "e2bTemplateOfferUpload", SCOPES, .status = 201,
     .handle = offer_upload},
    {"PUT", "/templates/{template}/files/{hash}", "e2bTemplateCommitUpload", .open = true,
     .query = gb_upload_permit_fields, .begin = begin_upload, .receive = receive_upload,
     .handle = commit_upload},
    {"GET", "/templates", "e2bTemplateList", SCOPES, .handle = list},
    {"GET", "/templates/aliases/{name}", "e2bTemplateShowAlias", SCOPES, .handle = show_alias},
    {"GET", "/templates/{template}/tags", "e2bTemplateListTags", SCOPES, .handle = list_tags},
    {"POST", "/templates/tags", "e2bTemplateAddTags", SCOPES, .body = tag_fields, .status = 201,
     .handle = add_tags},
    {"DELETE", "/templates/tags", "e2bTemplateRemoveTags", SCOPES, .body = untag_fields,
     .handle = remove_tags},
    {"DELETE", "/templates/{id}", "e2bTemplateRemove", SCOPES, .handle = remove_template},
    {0},
};
