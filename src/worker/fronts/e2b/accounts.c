#include "worker/fronts/e2b/accounts.h"

#include "base/error.h"
#include "base/text.h"
#include "worker/fronts/e2b/parse.h"

#include <inttypes.h>
#include <string.h>

#define USUAL_USER "user"
#define TABLE_BYTES_MAX (64 * 1024) /* the rest is not read */

static const char *default_of(const gb_e2b_actor *actor, const char *name)
{
    const json_t *defaults =
        json_object_get(gb_e2b_sandbox_of(actor->request)->settings, "defaults");
    const char *value = gb_member_text(defaults, name);
    return value && *value ? value : NULL;
}

/* An image may lack either file. */
static bool read_table(const gb_e2b_actor *actor, const char *path, json_t *names, json_t *homes,
                       gb_error *err)
{
    gb_fs_arguments arguments = {GB_FS_READ, path, .user = "root"};
    gb_fs *fs;
    if (!gb_fs_open(actor->request->worker, &actor->caller, &arguments, &fs, err))
        return err->status == GB_NOT_FOUND || err->status == GB_BAD_REQUEST;
    GB_AUTO_FREE char *text = gb_alloc(TABLE_BYTES_MAX);
    size_t size = 0;
    bool sound = true;
    for (size_t got = 1; sound && got && size < TABLE_BYTES_MAX; size += got)
        sound = gb_fs_read(fs, text + size, TABLE_BYTES_MAX - size, &got, err);
    gb_fs_close(fs, sound ? GB_OK : err->status);
    gb_e2b_parse_accounts(text, size, names, homes);
    return sound;
}

/* "usual" is settled at the first reading, so that it does not change under a client. */
static bool reread(gb_e2b_actor *actor, bool with_groups, gb_error *err)
{
    gb_e2b_sandbox *sandbox = gb_e2b_sandbox_of(actor->request);
    json_auto_t *accounts = json_pack("{s:{}, s:{}, s:{}}", "uid", "gid", "homes");
    json_t *homes = json_object_get(accounts, "homes");
    actor->has_reread = with_groups;
    if (!read_table(actor, "/etc/passwd", json_object_get(accounts, "uid"), homes, err) ||
        (with_groups &&
         !read_table(actor, "/etc/group", json_object_get(accounts, "gid"), NULL, err)))
        return false;
    const char *usual = gb_member_text(sandbox->accounts, "usual");
    if (!usual)
        usual = json_object_get(homes, USUAL_USER) ? USUAL_USER : "root";
    json_object_set_new(accounts, "usual", json_string(usual));
    return gb_e2b_set_accounts(actor->request->worker->db, sandbox, accounts, err);
}

/* `user` is a name or an id, with any group after a colon. NULL for a name that is not known. */
static const char *home_of(const json_t *accounts, const char *user)
{
    GB_AUTO_FREE char *given = gb_copy_bytes(user, strcspn(user, ":"));
    bool is_id = *given && !given[strspn(given, "0123456789")];
    const char *name = is_id ? gb_member_text(json_object_get(accounts, "uid"), given) : given;
    const char *home = gb_member_text(json_object_get(accounts, "homes"), name);
    return home ? home : is_id || strcmp(given, "root") == 0 ? "/" : NULL;
}

bool gb_e2b_actor_open(gb_http_request *request, gb_e2b_actor *actor, gb_error *err)
{
    const gb_e2b_sandbox *sandbox = gb_e2b_sandbox_of(request);
    const char *named = gb_member_text(request->query, "username");
    /* A signature covers only the query. */
    const char *authorization = named || gb_member_text(request->query, "signature")
                                    ? NULL
                                    : gb_http_header(request, "Authorization");
    actor->request = request;
    if ((authorization && !gb_e2b_parse_user(authorization, &actor->user, err)) ||
        !gb_e2b_caller(request, &actor->caller, err) ||
        (!sandbox->accounts && !reread(actor, false, err)))
        return false;
    named = named ? named : default_of(actor, "user");
    if (!actor->user)
        actor->user = gb_copy_string(named ? named : gb_member_text(sandbox->accounts, "usual"));
    if (!home_of(sandbox->accounts, actor->user) && !reread(actor, false, err))
        return false;
    const char *home = home_of(sandbox->accounts, actor->user);
    if (!home)
        return GB_FAIL(err, GB_UNAUTHENTICATED, "the sandbox has no user '%s'", actor->user);
    actor->home = gb_copy_string(home);
    return true;
}

void gb_e2b_actor_release(gb_e2b_actor *actor)
{
    free(GB_TAKE(actor->user));
    free(GB_TAKE(actor->home));
}

char *gb_e2b_actor_path(const gb_e2b_actor *actor, const char *path)
{
    if (!path || !*path)
        path = default_of(actor, "workdir");
    return gb_e2b_resolve_path(actor->home, path ? path : "");
}

bool gb_e2b_fs_open(const gb_e2b_actor *actor, gb_fs_arguments arguments, gb_fs **fs, gb_error *err)
{
    GB_AUTO_FREE char *path = gb_escape_name(arguments.path);
    GB_AUTO_FREE char *to = arguments.to ? gb_escape_name(arguments.to) : NULL;
    arguments.path = path;
    arguments.to = to;
    arguments.user = actor->user;
    arguments.flags |= GB_FS_PRIVILEGED | GB_FS_DETAILED;
    return gb_fs_open(actor->request->worker, &actor->caller, &arguments, fs, err);
}

bool gb_e2b_fs(const gb_e2b_actor *actor, gb_fs_arguments arguments, json_t **result, gb_error *err)
{
    json_auto_t *unwanted = NULL;
    gb_fs *fs;
    if (!gb_e2b_fs_open(actor, arguments, &fs, err))
        return false;
    bool done = gb_fs_result(fs, result ? result : &unwanted, err);
    gb_fs_close(fs, done ? GB_OK : err->status);
    return done;
}

bool gb_e2b_check_directory(const gb_e2b_actor *actor, const char *path, gb_error *err)
{
    json_auto_t *entry = NULL;
    return gb_e2b_fs(actor, (gb_fs_arguments){GB_FS_STAT, path, .flags = GB_FS_FOLLOW}, &entry,
                     err) &&
           (strcmp(gb_member_text(entry, "kind"), "directory") == 0 ||
            GB_FAIL(err, GB_BAD_REQUEST, "%.600s is not a directory", path));
}

static json_t *find_name(const json_t *accounts, const json_t *entry, const char *which)
{
    GB_AUTO_FREE char *id = gb_format("%" PRIu64, gb_member_number(entry, which, 0));
    return json_object_get(json_object_get(accounts, which), id);
}

void gb_e2b_learn_owners(gb_e2b_actor *actor, const json_t *entry)
{
    const json_t *accounts = gb_e2b_sandbox_of(actor->request)->accounts;
    gb_error shown_as_numbers;
    if (!actor->has_reread &&
        (!find_name(accounts, entry, "uid") || !find_name(accounts, entry, "gid")))
        reread(actor, true, &shown_as_numbers);
}

json_t *gb_e2b_owner_name(const json_t *accounts, const json_t *entry, const char *which)
{
    const json_t *name = find_name(accounts, entry, which);
    return name ? json_string(json_string_value(name))
                : json_sprintf("%" PRIu64, gb_member_number(entry, which, 0));
}
