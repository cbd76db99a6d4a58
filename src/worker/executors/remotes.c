#include "worker/executors/remotes.h"

#include "base/error.h"
#include "base/lock.h"
#include "base/log.h"
#include "worker/executors/nomad.h"
#include "worker/runs/placements.h"

#include <string.h>

typedef struct slot {
    gb_executor *executor;
    bool listed, holds_runs;
} slot;

struct gb_remotes {
    const gb_roster *roster;
    gb_executor_identity *identity;
    gb_nomad *nomad;
    gb_strings catalogue;
    bool nomad_is_away;

    pthread_mutex_t lock;
    slot *slots; /* only ever added to */
    size_t count;
};

bool gb_remotes_open(const gb_roster *roster, gb_remotes **remotes, gb_error *err)
{
    const gb_cluster_config *config = &roster->config->cluster;
    GB_AUTO(gb_remotes) *made = gb_alloc(sizeof *made);
    *made = (gb_remotes){roster, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!gb_executor_identity_load(config->ca_file, config->cert_file, config->key_file,
                                   &made->identity, err) ||
        (config->nomad.address && !gb_nomad_open(&config->nomad, &made->nomad, err)))
        return false;
    *remotes = GB_TAKE(made);
    return true;
}

void gb_remotes_free(gb_remotes *remotes)
{
    if (!remotes)
        return;
    for (size_t i = 0; i < remotes->count; i++)
        gb_executor_free(remotes->slots[i].executor);
    free(remotes->slots);
    gb_strings_release(&remotes->catalogue);
    gb_nomad_free(remotes->nomad);
    gb_executor_identity_free(remotes->identity);
    free(remotes);
}

static slot *look_up(const gb_remotes *remotes, const char *address)
{
    for (size_t i = 0; i < remotes->count; i++)
        if (strcmp(gb_executor_address(remotes->slots[i].executor), address) == 0)
            return &remotes->slots[i];
    return NULL;
}

/* Under the lock. */
static slot *find_or_add(gb_remotes *remotes, const char *address, gb_error *err)
{
    slot *known = look_up(remotes, address);
    gb_executor *executor;
    if (known || !gb_executor_new(remotes->roster, address, remotes->identity, &executor, err))
        return known;
    remotes->slots = gb_resize(remotes->slots, remotes->count + 1, sizeof(slot));
    remotes->slots[remotes->count] = (slot){.executor = executor};
    return &remotes->slots[remotes->count++];
}

bool gb_remotes_find(gb_remotes *remotes, const char *address, gb_executor **executor,
                     gb_error *err)
{
    GB_LOCKED(&remotes->lock);
    const slot *found = find_or_add(remotes, address, err);
    if (found)
        *executor = found->executor;
    return found;
}

static void read_catalogue(gb_remotes *remotes)
{
    GB_AUTO_STRINGS addresses = {0};
    gb_error err;
    bool away = !gb_nomad_list(remotes->nomad, &addresses, &err);
    if (away != remotes->nomad_is_away)
        GB_LOG(away ? GB_ERROR : GB_INFO, away ? "nomad.unreachable" : "nomad.reached",
               GB_TEXT("message", away ? err.message : NULL));
    remotes->nomad_is_away = away;
    if (away)
        return;
    gb_strings_release(&remotes->catalogue);
    remotes->catalogue = addresses;
    addresses = (gb_strings){0};
}

static bool mark_listed(gb_remotes *remotes, const gb_strings *addresses, gb_error *err)
{
    for (size_t i = 0; i < addresses->count; i++) {
        slot *listed = find_or_add(remotes, addresses->items[i], err);
        if (!listed)
            return false;
        listed->listed = true;
    }
    return true;
}

/* `holders` is NULL while the database is away, and what it said last then stands. */
static bool update(gb_remotes *remotes, const gb_strings *holders, gb_error *err)
{
    GB_LOCKED(&remotes->lock);
    for (size_t i = 0; i < remotes->count; i++) {
        remotes->slots[i].listed = false;
        remotes->slots[i].holds_runs &= !holders;
    }
    if (!mark_listed(remotes, &remotes->roster->config->cluster.executors, err) ||
        !mark_listed(remotes, &remotes->catalogue, err))
        return false;
    for (size_t i = 0; holders && i < holders->count; i++) {
        slot *holder = find_or_add(remotes, holders->items[i], err);
        if (!holder)
            return false;
        holder->holds_runs = true;
    }
    for (slot *each = remotes->slots; each < remotes->slots + remotes->count; each++)
        if (!gb_executor_watch(each->executor, each->listed || each->holds_runs, err))
            return false;
    return true;
}

bool gb_remotes_refresh(gb_remotes *remotes, gb_error *err)
{
    if (remotes->nomad)
        read_catalogue(remotes);
    GB_AUTO_STRINGS holders = {0};
    bool read = gb_placements_executors(remotes->roster->db, &holders, err);
    return update(remotes, read ? &holders : NULL, err) && read;
}

static int by_address(const void *a, const void *b)
{
    return strcmp(gb_executor_address(((const gb_remote *)a)->executor),
                  gb_executor_address(((const gb_remote *)b)->executor));
}

bool gb_remotes_list(gb_remotes *remotes, gb_remote_list *list, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(remotes->roster->db, "SELECT address FROM drained_executors", NULL, &rows, err))
        return false;
    GB_AUTO_STRINGS drained = {0};
    for (size_t i = 0; i < gb_rows_count(rows); i++)
        gb_strings_add(&drained, gb_rows_text(rows, i, 0));
    GB_LOCKED(&remotes->lock);
    *list = (gb_remote_list){.entries = gb_resize(NULL, remotes->count + 1, sizeof(gb_remote))};
    for (const slot *each = remotes->slots; each < remotes->slots + remotes->count; each++)
        if (each->listed || each->holds_runs)
            list->entries[list->count++] =
                (gb_remote){each->executor, each->listed,
                            gb_strings_contain(&drained, gb_executor_address(each->executor)),
                            gb_executor_look(each->executor, true)};
    qsort(list->entries, list->count, sizeof(gb_remote), by_address);
    return true;
}

void gb_remote_list_release(gb_remote_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        gb_executor_view_release(&list->entries[i].view);
    free(list->entries);
}

static bool is_known(gb_remotes *remotes, const char *address)
{
    GB_LOCKED(&remotes->lock);
    return look_up(remotes, address);
}

bool gb_remotes_drain(gb_remotes *remotes, const char *address, bool drained, gb_error *err)
{
    GB_AUTO(gb_rows) *undone = NULL;
    const gb_value *values = GB_VALUES(GB_SQL_TEXT(address));
    gb_db *db = remotes->roster->db;
    if (!drained && !gb_db_run(db, "DELETE FROM drained_executors WHERE address = $1 RETURNING 1",
                               values, &undone, err))
        return false;
    if (!is_known(remotes, address) && (drained || !gb_rows_count(undone)))
        return GB_FAIL(err, GB_NOT_FOUND,
                       "there is no such executor: name it as \"glovebox ps\" shows it");
    return !drained ||
           gb_db_run(db, "INSERT INTO drained_executors VALUES ($1) ON CONFLICT DO NOTHING", values,
                     NULL, err);
}
