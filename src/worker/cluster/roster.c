#include "worker/cluster/roster.h"

#include "base/error.h"
#include "base/lock.h"
#include "base/log.h"
#include "worker/cluster/nomad.h"

#include <string.h>

typedef struct member {
    gb_executor *executor;
    bool listed, holds_runs;
} member;

struct gb_roster {
    gb_worker *worker;
    gb_executor_identity *identity;
    gb_nomad *nomad;
    gb_strings catalogue;
    bool nomad_is_away;

    pthread_mutex_t lock;
    member *members; /* only ever added to */
    size_t count;
};

bool gb_roster_open(gb_worker *worker, gb_roster **roster, gb_error *err)
{
    const gb_cluster_config *config = &worker->config->cluster;
    GB_AUTO(gb_roster) *made = gb_alloc(sizeof *made);
    *made = (gb_roster){worker, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!gb_executor_identity_load(config->ca_file, config->cert_file, config->key_file,
                                   &made->identity, err) ||
        (config->nomad.address && !gb_nomad_open(&config->nomad, &made->nomad, err)))
        return false;
    *roster = GB_TAKE(made);
    return true;
}

void gb_roster_free(gb_roster *roster)
{
    if (!roster)
        return;
    for (size_t i = 0; i < roster->count; i++)
        gb_executor_free(roster->members[i].executor);
    free(roster->members);
    gb_strings_release(&roster->catalogue);
    gb_nomad_free(roster->nomad);
    gb_executor_identity_free(roster->identity);
    free(roster);
}

static member *look_up(const gb_roster *roster, const char *address)
{
    for (size_t i = 0; i < roster->count; i++)
        if (strcmp(gb_executor_address(roster->members[i].executor), address) == 0)
            return &roster->members[i];
    return NULL;
}

/* Under the lock. */
static member *enrol(gb_roster *roster, const char *address, gb_error *err)
{
    member *known = look_up(roster, address);
    gb_executor *executor;
    if (known || !gb_executor_new(roster->worker, address, roster->identity, &executor, err))
        return known;
    roster->members = gb_resize(roster->members, roster->count + 1, sizeof(member));
    roster->members[roster->count] = (member){.executor = executor};
    return &roster->members[roster->count++];
}

bool gb_roster_find(gb_roster *roster, const char *address, gb_executor **executor, gb_error *err)
{
    GB_LOCKED(&roster->lock);
    const member *found = enrol(roster, address, err);
    if (found)
        *executor = found->executor;
    return found;
}

static void read_catalogue(gb_roster *roster)
{
    GB_AUTO_STRINGS addresses = {0};
    gb_error err;
    bool away = !gb_nomad_list(roster->nomad, &addresses, &err);
    if (away != roster->nomad_is_away)
        GB_LOG(away ? GB_ERROR : GB_INFO, away ? "nomad.unreachable" : "nomad.reached",
               GB_TEXT("message", away ? err.message : NULL));
    roster->nomad_is_away = away;
    if (away)
        return;
    gb_strings_release(&roster->catalogue);
    roster->catalogue = addresses;
    addresses = (gb_strings){0};
}

static bool mark_listed(gb_roster *roster, const gb_strings *addresses, gb_error *err)
{
    for (size_t i = 0; i < addresses->count; i++) {
        member *listed = enrol(roster, addresses->items[i], err);
        if (!listed)
            return false;
        listed->listed = true;
    }
    return true;
}

/* `holders` is NULL while the database is away, and what it said last then stands. */
static bool update(gb_roster *roster, const gb_rows *holders, gb_error *err)
{
    GB_LOCKED(&roster->lock);
    for (size_t i = 0; i < roster->count; i++) {
        roster->members[i].listed = false;
        roster->members[i].holds_runs &= !holders;
    }
    if (!mark_listed(roster, &roster->worker->config->cluster.executors, err) ||
        !mark_listed(roster, &roster->catalogue, err))
        return false;
    for (size_t i = 0; holders && i < gb_rows_count(holders); i++) {
        member *holder = enrol(roster, gb_rows_text(holders, i, 0), err);
        if (!holder)
            return false;
        holder->holds_runs = true;
    }
    for (member *each = roster->members; each < roster->members + roster->count; each++)
        if (!gb_executor_watch(each->executor, each->listed || each->holds_runs, err))
            return false;
    return true;
}

bool gb_roster_refresh(gb_roster *roster, gb_error *err)
{
    if (roster->nomad)
        read_catalogue(roster);
    GB_AUTO(gb_rows) *holders = NULL;
    bool read = gb_db_run(roster->worker->db,
                          "SELECT DISTINCT executor FROM runs WHERE state = 'active' AND "
                          "executor <> '' AND environment_id IS NOT NULL",
                          NULL, &holders, err);
    return update(roster, holders, err) && read;
}

static int by_address(const void *a, const void *b)
{
    return strcmp(gb_executor_address(((const gb_roster_entry *)a)->executor),
                  gb_executor_address(((const gb_roster_entry *)b)->executor));
}

bool gb_roster_call(gb_roster *roster, gb_roll *roll, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(roster->worker->db, "SELECT address FROM drained_executors", NULL, &rows, err))
        return false;
    GB_AUTO_STRINGS drained = {0};
    for (size_t i = 0; i < gb_rows_count(rows); i++)
        gb_strings_add(&drained, gb_rows_text(rows, i, 0));
    GB_LOCKED(&roster->lock);
    *roll = (gb_roll){.entries = gb_resize(NULL, roster->count + 1, sizeof(gb_roster_entry))};
    for (const member *each = roster->members; each < roster->members + roster->count; each++)
        if (each->listed || each->holds_runs)
            roll->entries[roll->count++] =
                (gb_roster_entry){each->executor, each->listed,
                                  gb_strings_contain(&drained, gb_executor_address(each->executor)),
                                  gb_executor_look(each->executor, true)};
    qsort(roll->entries, roll->count, sizeof(gb_roster_entry), by_address);
    return true;
}

void gb_roll_release(gb_roll *roll)
{
    for (size_t i = 0; i < roll->count; i++)
        gb_executor_view_release(&roll->entries[i].view);
    free(roll->entries);
}

static bool is_known(gb_roster *roster, const char *address)
{
    GB_LOCKED(&roster->lock);
    return look_up(roster, address);
}

bool gb_roster_drain(gb_roster *roster, const char *address, bool drained, gb_error *err)
{
    GB_AUTO(gb_rows) *undone = NULL;
    const gb_value *values = GB_VALUES(GB_SQL_TEXT(address));
    gb_db *db = roster->worker->db;
    if (!drained && !gb_db_run(db, "DELETE FROM drained_executors WHERE address = $1 RETURNING 1",
                               values, &undone, err))
        return false;
    if (!is_known(roster, address) && (drained || !gb_rows_count(undone)))
        return GB_FAIL(err, GB_NOT_FOUND,
                       "there is no such executor: name it as \"glovebox ps\" shows it");
    return !drained ||
           gb_db_run(db, "INSERT INTO drained_executors VALUES ($1) ON CONFLICT DO NOTHING", values,
                     NULL, err);
}
