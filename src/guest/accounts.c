#include "guest/accounts.h"

#include "base/fd.h"

#include <glovebox/workspace.h>

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ID_MAX 65535
#define TABLE_BYTES_MAX (16 * 1024 * 1024)

gb_account gb_account_plain(uid_t id)
{
    return (gb_account){id, id, .name = gb_copy_string("sandbox"),
                        .home = gb_copy_string(GB_WORKSPACE_ROOT)};
}

static void close_table(FILE **table)
{
    if (*table)
        fclose(*table);
}

#define AUTO_TABLE GB_CLEANUP(close_table) FILE

/* A pipe or a device in its place would stall the guest. */
static FILE *open_table(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size <= TABLE_BYTES_MAX
               ? fopen(path, "re")
               : NULL;
}

static bool read_id(const char *text, uint32_t *id)
{
    unsigned long number = strtoul(text, NULL, 10);
    *id = (uint32_t)number;
    return *text && !text[strspn(text, "0123456789")] && number <= ID_MAX;
}

/* Root needs no entry, so that it can mend the file. */
static bool find_user(const char *name, gb_account *account)
{
    bool is_id = read_id(strcmp(name, "root") == 0 ? "0" : name, &account->user);
    AUTO_TABLE *table = open_table("/etc/passwd");
    for (const struct passwd *entry; table && (entry = fgetpwent(table));)
        if (is_id ? entry->pw_uid == account->user : strcmp(entry->pw_name, name) == 0) {
            account->user = entry->pw_uid;
            account->group = entry->pw_gid;
            account->name = gb_copy_string(entry->pw_name);
            account->home = gb_copy_string(entry->pw_dir && *entry->pw_dir ? entry->pw_dir : "/");
            return true;
        }
    account->home = gb_copy_string("/");
    return is_id;
}

static bool find_group(const char *name, gid_t *group)
{
    if (read_id(name, group))
        return true;
    AUTO_TABLE *table = open_table("/etc/group");
    for (const struct group *entry; table && (entry = fgetgrent(table));)
        if (strcmp(entry->gr_name, name) == 0) {
            *group = entry->gr_gid;
            return true;
        }
    return false;
}

static void add_memberships(gb_account *account)
{
    AUTO_TABLE *table = account->name ? open_table("/etc/group") : NULL;
    for (const struct group *entry; table && (entry = fgetgrent(table));)
        for (char **member = entry->gr_mem; *member; member++)
            if (strcmp(*member, account->name) == 0 && entry->gr_gid <= ID_MAX)
                gb_buffer_append(&account->groups, &entry->gr_gid, sizeof(gid_t));
}

bool gb_account_find(const char *given, gb_account *account)
{
    GB_AUTO_FREE char *user = gb_copy_string(given);
    char *group = user;
    strsep(&group, ":");
    if (!find_user(user, account) || (group && !find_group(group, &account->group)))
        return false;
    gb_buffer_append(&account->groups, &account->group, sizeof(gid_t));
    if (!group)
        add_memberships(account);
    return true;
}

bool gb_account_become(const gb_account *account)
{
    size_t count = account->groups.length / sizeof(gid_t);
    return (!count || syscall(SYS_setgroups, count, account->groups.data) == 0) &&
           syscall(SYS_setresgid, account->group, account->group, account->group) == 0 &&
           syscall(SYS_setresuid, account->user, account->user, account->user) == 0;
}

void gb_account_release(gb_account *account)
{
    gb_buffer_release(&account->groups);
    free(GB_TAKE(account->name));
    free(GB_TAKE(account->home));
}
