#include "worker/fronts/bridge/replay.h"

#include "base/digest.h"
#include "base/error.h"
#include "db/usage.h"
#include "worker/calls/failure.h"
#include "worker/calls/turns.h"

#include <string.h>

#define REPLY_MIB_MAX 16    /* of one script, which the worker holds while that runs */
#define TENANT_MIB_MAX 1024 /* stored for all of one tenant's scripts */
#define OF_SCRIPT "tenant_id = $1 AND run_id = $2 AND script_sha256 = $3"
#define SCRIPT(replay)                                                                             \
    GB_SQL_TEXT((replay)->call->run.tenant_id), GB_SQL_TEXT((replay)->call->run.id),               \
        GB_SQL_TEXT((replay)->script_sha256)

static gb_record *add(gb_replay *replay, const char *call_sha256)
{
    replay->records = gb_resize(replay->records, replay->count + 1, sizeof(gb_record));
    gb_record *record = &replay->records[replay->count++];
    *record = (gb_record){0};
    GB_SET_STRING(record->call_sha256, call_sha256);
    return record;
}

static void keep(gb_replay *replay, gb_record *record, const char *reply)
{
    record->reply = gb_copy_string(reply);
    replay->reply_bytes += strlen(reply);
}

static bool select_records(const gb_replay *replay, gb_rows **rows, gb_error *err)
{
    gb_rows_free(GB_TAKE(*rows));
    return gb_db_run(replay->call->worker->db,
                     "SELECT call_sha256, reply, COALESCE(approval_id, '') FROM bridge_records "
                     "WHERE " OF_SCRIPT " ORDER BY place",
                     GB_VALUES(SCRIPT(replay)), rows, err);
}

/* The script ahead may be this one, which has left the sandbox but has yet to erase its records. */
static bool load(gb_replay *replay, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!select_records(replay, &rows, err) ||
        (gb_rows_count(rows) && (!gb_run_call_take_turn(replay->call, GB_TURN_REPLAY, err) ||
                                 !select_records(replay, &rows, err))))
        return false;
    for (size_t i = 0; i < gb_rows_count(rows); i++) {
        gb_record *record = add(replay, gb_rows_text(rows, i, 0));
        if (gb_rows_text(rows, i, 1))
            keep(replay, record, gb_rows_text(rows, i, 1));
        GB_SET_STRING(record->approval_id, gb_rows_text(rows, i, 2));
    }
    replay->loaded = true;
    replay->stored = replay->count > 0;
    return true;
}

bool gb_replay_check_approval(gb_replay *replay, const char *approval_id, gb_error *err)
{
    if (!replay->loaded && !load(replay, err))
        return false;
    for (size_t i = 0; i < replay->count; i++)
        if (strcmp(replay->records[i].approval_id, approval_id) == 0)
            return true;
    return GB_FAIL(err, GB_POLICY_DENIED,
                   "this script is not waiting for that approval_id: repeat the call that asked "
                   "for it, on the same run and with the same source, env and stdin, or leave it "
                   "out");
}

static void digest_call(const char *tool, const json_t *arguments, char sha256[GB_SHA256_SIZE])
{
    json_auto_t *call = json_pack("[sO]", tool, arguments);
    GB_AUTO_FREE char *text = json_dumps(call, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text)
        abort(); /* out of memory */
    gb_sha256(text, strlen(text), sha256);
}

/* Places count among equal calls only, so threads that finish in another order repeat nothing. */
bool gb_replay_take(gb_replay *replay, const char *tool, const json_t *arguments,
                    gb_record **record, gb_error *err)
{
    if (!replay->loaded && !load(replay, err))
        return false;
    char sha256[GB_SHA256_SIZE];
    digest_call(tool, arguments, sha256);
    size_t i = 0;
    while (i < replay->count &&
           (replay->records[i].taken || strcmp(replay->records[i].call_sha256, sha256) != 0))
        i++;
    *record = i < replay->count ? &replay->records[i] : add(replay, sha256);
    (*record)->taken = true;
    return true;
}

void gb_replay_answer(gb_replay *replay, gb_record *record, const char *reply)
{
    replay->caught_up |= *record->approval_id != '\0';
    *record->approval_id = '\0';
    if (replay->reply_bytes + strlen(reply) <= REPLY_MIB_MAX * 1024 * 1024) {
        keep(replay, record, reply);
        return;
    }
    gb_error excuse;
    gb_error_set(&excuse, GB_TOO_LARGE,
                 "this call was made before the script waited for an approval, and its reply was "
                 "not kept, since the script's replies were over %d MiB: fetch less in one script",
                 REPLY_MIB_MAX);
    json_auto_t *failure = gb_failure_json(&excuse, NULL);
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, failure);
    keep(replay, record, text.data);
}

static bool erase(gb_db *db, const gb_replay *replay, gb_error *err)
{
    return gb_db_run(db, "DELETE FROM bridge_records WHERE " OF_SCRIPT, GB_VALUES(SCRIPT(replay)),
                     NULL, err);
}

static bool check_room(gb_db *tx, const gb_replay *replay, gb_error *err)
{
    uint64_t bytes;
    return gb_tenant_usage(tx, replay->call->run.tenant_id, GB_TENANT_REPLAY_BYTES, &bytes, err) &&
           (bytes + replay->reply_bytes <= (uint64_t)TENANT_MIB_MAX * 1024 * 1024 ||
            GB_FAIL(
                err, GB_QUOTA_EXCEEDED,
                "the tenant's waiting scripts have %d MiB of records, so end some of their runs",
                TENANT_MIB_MAX));
}

static bool rewrite(gb_db *tx, void *context, gb_error *err)
{
    const gb_replay *replay = context;
    bool done = erase(tx, replay, err) && check_room(tx, replay, err);
    for (size_t i = 0; done && i < replay->count; i++) {
        const gb_record *record = &replay->records[i];
        done = gb_db_run(tx,
                         "INSERT INTO bridge_records (tenant_id, run_id, script_sha256, place, "
                         "call_sha256, reply, approval_id) VALUES ($1, $2, $3, $4, $5, $6, $7)",
                         GB_VALUES(SCRIPT(replay), GB_SQL_NUMBER(i),
                                   GB_SQL_TEXT(record->call_sha256), GB_SQL_TEXT(record->reply),
                                   GB_SQL_TEXT(*record->approval_id ? record->approval_id : NULL)),
                         NULL, err);
    }
    return done;
}

bool gb_replay_store(gb_replay *replay, gb_error *err)
{
    const gb_run_call *call = replay->call;
    GB_DB_FOR(call->run.tenant_id);
    return gb_db_transact(call->worker->db, call->run.id, GB_DB_SYNCED, rewrite, replay, err);
}

bool gb_replay_forget(const gb_replay *replay, gb_error *err)
{
    return !replay->stored || erase(replay->call->worker->db, replay, err);
}

void gb_replay_release(gb_replay *replay)
{
    for (size_t i = 0; i < replay->count; i++)
        free(replay->records[i].reply);
    free(replay->records);
}
