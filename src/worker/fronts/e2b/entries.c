#include "worker/fronts/e2b/entries.h"

#include "base/text.h"
#include "worker/fronts/e2b/parse.h"

#include <inttypes.h>
#include <string.h>

const gb_field gb_e2b_watch_fields[] = {
    {"path", GB_STRING, .optional = true, .maximum = PATH_MAX - 1},
    {"recursive", GB_BOOLEAN, .optional = true},
    {"includeEntry", GB_BOOLEAN, .optional = true},
    {0},
};

/* Only a name that is not UTF-8 stays escaped. */
static char *plain_name(const char *escaped)
{
    GB_AUTO_FREE char *name = gb_unescape_name(escaped);
    return gb_is_utf8(name, strlen(name)) ? GB_TAKE(name) : gb_copy_string(escaped);
}

static json_t *permissions_of(const char *kind, uint64_t mode)
{
    char text[] = "-rwxrwxrwx";
    for (size_t i = 1; text[i]; i++)
        if (!(mode & 01000U >> i))
            text[i] = '-';
    if (strcmp(kind, "directory") == 0)
        *text = 'd';
    else if (strcmp(kind, "symlink") == 0)
        *text = 'L';
    return json_string(text);
}

/* A link has the type of what it leads to, and names that by an absolute path. */
json_t *gb_e2b_entry(const json_t *accounts, const json_t *entry)
{
    GB_AUTO_FREE char *path = plain_name(gb_member_text(entry, "path"));
    const char *kind = gb_member_text(entry, "kind"), *link = gb_member_text(entry, "link_target");
    const char *behind = gb_member_text(entry, "target_kind");
    const char *shown = behind ? behind : kind;
    const char *type = strcmp(shown, "directory") == 0 ? "FILE_TYPE_DIRECTORY"
                       : strcmp(shown, "symlink") == 0 ? "FILE_TYPE_SYMLINK"
                                                       : "FILE_TYPE_FILE";
    GB_AUTO_FREE char *target = NULL;
    if (link) {
        GB_AUTO_FREE char *written = plain_name(link);
        GB_AUTO_FREE char *from_link = gb_format("%s%s", *written == '/' ? "" : "../", written);
        target = gb_e2b_resolve_path(path, from_link);
    }
    uint64_t mode = gb_member_number(entry, "mode", 0) & 0777;
    // clang-format off
    return json_pack("{s:s, s:s, s:s, s:o, s:I, s:o, s:o, s:o, s:O, s:s*}",
        "name", path[1] ? basename(path) : path, "type", type, "path", path,
        "size", json_sprintf("%" PRIu64, gb_member_number(entry, "size_bytes", 0)),
        "mode", (json_int_t)mode, "permissions", permissions_of(kind, mode),
        "owner", gb_e2b_owner_name(accounts, entry, "uid"),
        "group", gb_e2b_owner_name(accounts, entry, "gid"),
        "modifiedTime", json_object_get(entry, "modified_at"), "symlinkTarget", target);
    // clang-format on
}

bool gb_e2b_watch_open(gb_e2b_actor *actor, const json_t *asked, gb_e2b_watch *watch, gb_error *err)
{
    GB_AUTO_FREE char *path = gb_e2b_actor_path(actor, gb_member_text(asked, "path"));
    GB_AUTO_FREE char *escaped = gb_escape_name(path);
    gb_fs_arguments arguments = {GB_FS_WATCH, path,
                                 .flags = gb_member_flag(asked, "recursive") ? GB_FS_RECURSIVE : 0};
    bool with_entries = gb_member_flag(asked, "includeEntry");
    if (with_entries)
        gb_e2b_learn_owners(actor, NULL);
    if (!gb_e2b_check_directory(actor, path, err) ||
        !gb_e2b_fs_open(actor, arguments, &watch->fs, err))
        return false;
    watch->root_length = strlen(escaped);
    watch->accounts =
        with_entries ? json_deep_copy(gb_e2b_sandbox_of(actor->request)->accounts) : NULL;
    return true;
}

static void add_event(const gb_e2b_watch *watch, const json_t *change, const char *type,
                      json_t *events)
{
    const char *path = gb_member_text(change, "path");
    const char *rest = path + GB_MIN(watch->root_length, strlen(path));
    GB_AUTO_FREE char *name = plain_name(*rest ? rest + (*rest == '/') : ".");
    const json_t *entry = watch->accounts ? json_object_get(change, "entry") : NULL;
    json_array_append_new(events, json_pack("{s:s, s:s, s:o*}", "name", name, "type", type, "entry",
                                            entry ? gb_e2b_entry(watch->accounts, entry) : NULL));
}

/* A file that gets its name once it is whole has been written too. */
bool gb_e2b_watch_next(gb_e2b_watch *watch, json_t **events, gb_error *err)
{
    json_auto_t *change = NULL;
    if (!gb_fs_next_change(watch->fs, &change, err))
        return false;
    *events = change ? json_array() : NULL;
    if (!change)
        return true;
    const char *how = gb_member_text(change, "change");
    const json_t *entry = json_object_get(change, "entry");
    bool has_bytes = gb_member_number(entry, "size_bytes", 0) &&
                     strcmp(gb_member_text(entry, "kind"), "file") == 0;
    bool created = strcmp(how, "CREATED") == 0, deleted = strcmp(how, "DELETED") == 0;
    if (created || deleted)
        add_event(watch, change, created ? "EVENT_TYPE_CREATE" : "EVENT_TYPE_REMOVE", *events);
    if (created ? has_bytes : !deleted)
        add_event(watch, change, "EVENT_TYPE_WRITE", *events);
    return true;
}

void gb_e2b_watch_close(gb_e2b_watch *watch, gb_status outcome)
{
    gb_fs_close(watch->fs, outcome);
    json_decref(watch->accounts);
}
