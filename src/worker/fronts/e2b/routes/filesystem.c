/* Looking at files, moving them and watching them. */
#include "base/error.h"
#include "worker/fronts/e2b/parse.h"
#include "worker/fronts/e2b/replies.h"
#include "worker/fronts/e2b/watchers.h"

#define SERVICE "filesystem.Filesystem"
#define PATH_FIELD(name, is_optional)                                                              \
    {                                                                                              \
        name, GB_STRING, .optional = (is_optional), .minimum = !(is_optional),                     \
                         .maximum = PATH_MAX - 1                                                   \
    }

static const gb_field path_fields[] = {PATH_FIELD("path", true), {0}};
/* An empty path would be the whole working directory. */
static const gb_field remove_fields[] = {PATH_FIELD("path", false), {0}};
static const gb_field move_fields[] = {
    PATH_FIELD("source", false), PATH_FIELD("destination", false), {0}};
static const gb_field list_fields[] = {
    PATH_FIELD("path", true), {"depth", GB_INTEGER, .optional = true}, {0}};
static const gb_field watcher_fields[] = {{"watcherId", .type = GB_STRING}, {0}};

typedef bool operation(gb_e2b_actor *actor, const char *path, json_t **reply, gb_error *err);

static bool perform(gb_http_request *request, const char *field, operation *act, gb_error *err)
{
    GB_AUTO_E2B_ACTOR actor = {0};
    if (!gb_e2b_actor_open(request, &actor, err))
        return false;
    GB_AUTO_FREE char *path = gb_e2b_actor_path(&actor, gb_member_text(request->body, field));
    json_t *reply = NULL;
    return act(&actor, path, &reply, err) && gb_reply_json(request, reply ? reply : json_object());
}

static json_t *describe(gb_e2b_actor *actor, const json_t *entry)
{
    gb_e2b_learn_owners(actor, entry);
    return gb_e2b_entry(gb_e2b_sandbox_of(actor->request)->accounts, entry);
}

static bool give_entry(gb_e2b_actor *actor, gb_fs_arguments arguments, json_t **reply,
                       gb_error *err)
{
    json_auto_t *entry = NULL;
    if (!gb_e2b_fs(actor, arguments, &entry, err))
        return false;
    *reply = json_pack("{s:o}", "entry", describe(actor, entry));
    return true;
}

static bool stat_path(gb_e2b_actor *actor, const char *path, json_t **reply, gb_error *err)
{
    return give_entry(actor, (gb_fs_arguments){GB_FS_STAT, .path = path}, reply, err);
}

static bool make_directory(gb_e2b_actor *actor, const char *path, json_t **reply, gb_error *err)
{
    if (gb_e2b_check_directory(actor, path, err)) {
        gb_error_set(err, GB_BAD_REQUEST, "%.600s exists already", path);
        return gb_e2b_fail_as(actor->request, "already_exists");
    }
    return err->status == GB_NOT_FOUND &&
           give_entry(actor, (gb_fs_arguments){GB_FS_MKDIR, .path = path}, reply, err);
}

static bool move_path(gb_e2b_actor *actor, const char *path, json_t **reply, gb_error *err)
{
    GB_AUTO_FREE char *to =
        gb_e2b_actor_path(actor, gb_member_text(actor->request->body, "destination"));
    GB_AUTO_FREE char *parent = gb_e2b_resolve_path(to, "..");
    gb_fs_arguments move = {GB_FS_MOVE, path, .to = to};
    return give_entry(actor, move, reply, err) ||
           (err->status == GB_NOT_FOUND &&
            gb_e2b_fs(actor, (gb_fs_arguments){GB_FS_STAT, .path = path}, NULL, err) &&
            gb_e2b_fs(actor, (gb_fs_arguments){GB_FS_MKDIR, .path = parent}, NULL, err) &&
            give_entry(actor, move, reply, err));
}

static bool remove_path(gb_e2b_actor *actor, const char *path, json_t **reply, gb_error *err)
{
    (void)reply;
    return gb_e2b_fs(actor, (gb_fs_arguments){GB_FS_REMOVE, path, .flags = GB_FS_RECURSIVE}, NULL,
                     err) ||
           err->status == GB_NOT_FOUND;
}

/* The protocol cannot say that a listing is short. */
static bool list_path(gb_e2b_actor *actor, const char *path, json_t **reply, gb_error *err)
{
    uint64_t depth = gb_member_number(actor->request->body, "depth", 1);
    gb_fs_arguments arguments = {GB_FS_LIST, path,
                                 .depth = (uint32_t)GB_MAX(GB_MIN(depth, GB_FS_DEPTH_MAX), 1),
                                 .limit = GB_FS_LIST_MAX};
    json_auto_t *listed = NULL;
    if (!gb_e2b_fs(actor, arguments, &listed, err))
        return false;
    if (gb_member_flag(listed, "truncated"))
        return GB_FAIL(err, GB_TOO_LARGE,
                       "a listing holds up to %d entries and 2 MiB of names: ask for less depth",
                       GB_FS_LIST_MAX);
    const json_t *all = json_object_get(listed, "entries");
    json_t *entries = json_array();
    for (size_t i = 0; i < json_array_size(all); i++)
        json_array_append_new(entries, describe(actor, json_array_get(all, i)));
    *reply = json_pack("{s:o}", "entries", entries);
    return true;
}

static bool serve_stat(gb_http_request *request, gb_error *err)
{
    return perform(request, "path", stat_path, err);
}

static bool serve_mkdir(gb_http_request *request, gb_error *err)
{
    return perform(request, "path", make_directory, err);
}

static bool serve_move(gb_http_request *request, gb_error *err)
{
    return perform(request, "source", move_path, err);
}

static bool serve_remove(gb_http_request *request, gb_error *err)
{
    return perform(request, "path", remove_path, err);
}

static bool serve_list(gb_http_request *request, gb_error *err)
{
    return perform(request, "path", list_path, err);
}

static bool send_changes(gb_http_request *request, const gb_caller *plain, gb_event_stream *stream,
                         gb_error *err)
{
    GB_AUTO_E2B_ACTOR actor = {0};
    gb_e2b_watch watch;
    if (!gb_e2b_actor_open(request, &actor, err) ||
        !gb_e2b_watch_open(&actor, request->body, &watch, err))
        return false;
    bool sound = true;
    for (bool going = gb_e2b_send(stream, json_pack("{s:{}}", "start")); going;) {
        json_auto_t *events = NULL;
        sound = gb_e2b_watch_next(&watch, &events, err);
        going = events != NULL;
        for (size_t i = 0; going && i < json_array_size(events); i++)
            going =
                gb_e2b_send(stream, json_pack("{s:O}", "filesystem", json_array_get(events, i)));
    }
    /* To hang up is how a client ends a watch. */
    gb_e2b_watch_close(&watch, sound || gb_cancel_fired(plain->cancel) ? GB_OK : err->status);
    if (sound)
        gb_e2b_send_end(stream);
    return sound;
}

static bool watch(gb_http_request *request, gb_error *err)
{
    return gb_e2b_reply_stream(request, send_changes, err);
}

static bool create_watcher(gb_http_request *request, gb_error *err)
{
    GB_AUTO_E2B_ACTOR actor = {0};
    char id[GB_ID_SIZE];
    return gb_e2b_actor_open(request, &actor, err) &&
           gb_e2b_watcher_create(&actor, request->body, id, err) &&
           gb_reply_json(request, json_pack("{s:s}", "watcherId", id));
}

static bool fetch_events(gb_http_request *request, gb_error *err)
{
    const gb_e2b_sandbox *sandbox = gb_e2b_sandbox_of(request);
    json_t *events;
    return gb_e2b_check_running(sandbox, err) &&
           gb_e2b_watcher_fetch(sandbox->run_id, gb_member_text(request->body, "watcherId"),
                                &events, err) &&
           gb_reply_json(request, json_pack("{s:o}", "events", events));
}

static bool remove_watcher(gb_http_request *request, gb_error *err)
{
    return gb_e2b_watcher_remove(gb_e2b_sandbox_of(request)->run_id,
                                 gb_member_text(request->body, "watcherId"), err) &&
           gb_reply_json(request, json_object());
}

const gb_route gb_e2b_routes_filesystem[] = {
    {GB_E2B_METHOD(SERVICE, Stat), GB_E2B_ONE(path_fields), .handle = serve_stat},
    {GB_E2B_METHOD(SERVICE, MakeDir), GB_E2B_ONE(path_fields), .handle = serve_mkdir},
    {GB_E2B_METHOD(SERVICE, Move), GB_E2B_ONE(move_fields), .handle = serve_move},
    {GB_E2B_METHOD(SERVICE, Remove), GB_E2B_ONE(remove_fields), .handle = serve_remove},
    {GB_E2B_METHOD(SERVICE, ListDir), GB_E2B_ONE(list_fields), .handle = serve_list},
    {GB_E2B_METHOD(SERVICE, WatchDir), GB_E2B_MANY(gb_e2b_watch_fields), .handle = watch},
    {GB_E2B_METHOD(SERVICE, CreateWatcher), GB_E2B_ONE(gb_e2b_watch_fields),
     .handle = create_watcher},
    {GB_E2B_METHOD(SERVICE, GetWatcherEvents), GB_E2B_ONE(watcher_fields), .handle = fetch_events},
    {GB_E2B_METHOD(SERVICE, RemoveWatcher), GB_E2B_ONE(watcher_fields), .handle = remove_watcher},
    {0},
};
