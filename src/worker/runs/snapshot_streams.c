#include "worker/runs/snapshot_streams.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/log.h"
#include "ports/values.h"
#include "worker/common/times.h"
#include "worker/egress/boundary.h"
#include "worker/runs/placements.h"

#include <poll.h>
#include <string.h>

#define LAPSE_MS (15 * 60 * 1000) /* after which a silent writer counts as dead */
#define RENEWAL_MS (60 * 1000)
#define WAIT_MS (5 * 60 * 1000) /* for the run's previous snapshot */
#define WAIT_STEP_MS 50
#define PIECE_BYTES ((size_t)256 << 10)
#define REQUESTED_MAX 10000 /* for one tenant */

static const gb_metric stored = {"glovebox_snapshots_total", GB_COUNTER,
                                 "Snapshots that this worker has stored.", "purpose"};
static const gb_metric written = {"glovebox_snapshot_written_bytes_total", GB_COUNTER,
                                  .help = "The bytes of those snapshots."};
static const gb_metric durations = {"glovebox_snapshot_seconds", GB_HISTOGRAM,
                                    "How long storing and restoring snapshots took.", "step"};
static const char *const purpose_names[] = {"requested", "kept", "fork"};

struct gb_snapshot_writer {
    gb_snapshots *snapshots;
    gb_run run;
    gb_snapshot_request request;
    char id[GB_ID_SIZE];
    int64_t opened_ms, renewed_ms;
    gb_capture_info info;
    gb_artifact_upload *upload;
    gb_artifact_ref ref;
    bool has_row;
    bool (*also)(gb_db *tx, void *context, gb_error *err);
    void *context;
};

static bool check_wanted(const gb_snapshot_writer *writer, gb_error *err)
{
    if (gb_now_ms() >= writer->snapshots->stop_by)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the server is stopping: try again");
    return !writer->request.cancel || !gb_cancel_fired(writer->request.cancel) ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the snapshot was cancelled: try again");
}

static char *limits_text(const gb_limits *limits)
{
    json_auto_t *object = json_object();
    for (const gb_limit_field *field = gb_limit_fields; field < gb_limit_fields + GB_LIMIT_COUNT;
         field++)
        json_object_set_new(object, field->name,
                            json_integer((json_int_t)gb_limit_get(limits, field)));
    return json_dumps(object, JSON_COMPACT);
}

/* It inserts nothing while the run has another writer. */
static bool insert_row(gb_snapshot_writer *writer, gb_error *err)
{
    const gb_run *run = &writer->run;
    GB_AUTO_FREE char *limits = limits_text(&run->limits);
    GB_AUTO(gb_rows) *rows = NULL;
    int64_t now = writer->renewed_ms = gb_wall_ms();
    gb_new_id(writer->id);
    writer->has_row = true; /* A statement that fails may have taken effect. */
    if (!gb_db_run(
            writer->snapshots->db,
            "INSERT INTO snapshots (snapshot_id, tenant_id, run_id, state, kept, image, "
            "image_digest, limits, root, worker_id, created_at, expires_at) VALUES ($1, $2, "
            "$3, 'writing', $4, $5, $6, $7, $8, $9, $10, $11) ON CONFLICT DO NOTHING "
            "RETURNING 1",
            GB_VALUES(GB_SQL_TEXT(writer->id), GB_SQL_TEXT(run->tenant_id), GB_SQL_TEXT(run->id),
                      GB_SQL_NUMBER(writer->request.purpose == GB_SNAPSHOT_KEPT),
                      GB_SQL_TEXT(run->image), GB_SQL_TEXT(run->image_digest), GB_SQL_TEXT(limits),
                      GB_SQL_NUMBER(run->root), GB_SQL_TEXT(writer->snapshots->self->id),
                      GB_SQL_NUMBER(now), GB_SQL_NUMBER(now + LAPSE_MS)),
            &rows, err))
        return false;
    writer->has_row = gb_rows_count(rows) > 0;
    return true;
}

bool gb_snapshot_writer_open(gb_snapshots *snapshots, const gb_run *run,
                             const gb_snapshot_request *request, gb_snapshot_writer **writer,
                             gb_error *err)
{
    GB_AUTO(gb_snapshot_writer) *made = gb_alloc(sizeof *made);
    *made = (gb_snapshot_writer){snapshots, *run, *request, .opened_ms = gb_now_ms()};
    while (check_wanted(made, err) && insert_row(made, err)) {
        if (made->has_row) {
            *writer = GB_TAKE(made);
            return true;
        }
        if (request->impatient || gb_now_ms() - made->opened_ms > WAIT_MS)
            return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                           "another snapshot of the run is still being stored: try again");
        poll(NULL, 0, WAIT_STEP_MS);
    }
    return false;
}

void gb_snapshot_writer_free(gb_snapshot_writer *writer)
{
    if (!writer)
        return;
    bool has_object = writer->upload;
    gb_artifact_upload_free(writer->upload);
    if (writer->has_row)
        gb_snapshots_drop(writer->snapshots, writer->id, has_object);
    free(writer);
}

bool gb_snapshot_writer_refresh(gb_snapshot_writer *writer, gb_run *run, gb_error *err)
{
    if (!gb_run_find(writer->snapshots->db, NULL, writer->run.id, run, err))
        return false;
    writer->run = *run;
    return true;
}

const char *gb_snapshot_writer_id(const gb_snapshot_writer *writer)
{
    return writer->id;
}

static uint64_t cap_of(const gb_snapshot_writer *writer)
{
    return gb_boundary_quotas(writer->snapshots->boundary, writer->run.tenant_id).snapshot_bytes;
}

static bool fail_for_cap(const gb_snapshot_writer *writer, gb_error *err)
{
    GB_AUTO_FREE char *cap = gb_format_size(cap_of(writer));
    return GB_FAIL(err, GB_QUOTA_EXCEEDED,
                   "this would bring the tenant's snapshots to over %s, which is "
                   "snapshots.max_bytes or its own snapshot_bytes: delete snapshots, finish runs "
                   "that keep their files, or "
                   "delete files from the sandbox",
                   cap);
}

/* What a run keeps takes the place of what it kept before, so that does not count. */
static bool find_room(gb_db *db, const gb_snapshot_writer *writer, uint64_t *bytes, gb_error *err)
{
    gb_snapshot_purpose purpose = writer->request.purpose;
    const char *name = writer->request.name;
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(
            db,
            "SELECT SUM(size_bytes), SUM(1 - kept), SUM(CASE WHEN name = $4 THEN 1 END) "
            "FROM snapshots WHERE tenant_id = $1 AND state <> 'deleting' AND "
            "snapshot_id <> $2 AND NOT (kept = 1 AND snapshot_id = $3 AND run_id = $5)",
            GB_VALUES(GB_SQL_TEXT(writer->run.tenant_id), GB_SQL_TEXT(writer->id),
                      GB_SQL_TEXT(purpose == GB_SNAPSHOT_KEPT ? writer->run.snapshot_id : ""),
                      GB_SQL_TEXT(name ? name : ""), GB_SQL_TEXT(writer->run.id)),
            &rows, err))
        return false;
    if (gb_rows_number(rows, 0, 2))
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "there is a snapshot named \"%s\": delete it, or choose another name", name);
    if (purpose == GB_SNAPSHOT_REQUESTED && gb_rows_number(rows, 0, 1) >= REQUESTED_MAX)
        return GB_FAIL(err, GB_QUOTA_EXCEEDED,
                       "the tenant has %d snapshots, which is the most: delete some first",
                       REQUESTED_MAX);
    uint64_t cap = cap_of(writer);
    *bytes = GB_MIN(cap - GB_MIN(cap, (uint64_t)gb_rows_number(rows, 0, 0)), GB_ARTIFACT_BYTES_MAX);
    return true;
}

static bool renew(gb_db *db, gb_snapshot_writer *writer, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    writer->renewed_ms = gb_wall_ms();
    return gb_db_run(db,
                     "UPDATE snapshots SET size_bytes = $2, expires_at = $3 "
                     "WHERE snapshot_id = $1 AND state = 'writing' RETURNING 1",
                     GB_VALUES(GB_SQL_TEXT(writer->id), GB_SQL_NUMBER(writer->info.byte_count),
                               GB_SQL_NUMBER(writer->renewed_ms + LAPSE_MS)),
                     &rows, err) &&
           (gb_rows_count(rows) > 0 ||
            GB_FAIL(err, GB_STORE_UNAVAILABLE,
                    "the snapshot stalled for so long that it was given up: try again"));
}

static bool reserve(gb_db *tx, void *context, gb_error *err)
{
    gb_snapshot_writer *writer = context;
    uint64_t room;
    return find_room(tx, writer, &room, err) &&
           (writer->info.byte_count <= room || fail_for_cap(writer, err)) && renew(tx, writer, err);
}

static bool transact(gb_snapshot_writer *writer, gb_durability durability,
                     bool (*work)(gb_db *tx, void *context, gb_error *err), gb_error *err)
{
    GB_DB_FOR(writer->run.tenant_id);
    GB_AUTO_FREE char *lock = gb_format("snapshots/%s", writer->run.tenant_id);
    return gb_db_transact(writer->snapshots->db, lock, durability, work, writer, err);
}

bool gb_snapshot_write(gb_snapshot_writer *writer, gb_capture *capture, const gb_capture_info *info,
                       gb_error *err)
{
    gb_artifact_metadata metadata =
        GB_INIT(gb_artifact_metadata, .tenant_id = writer->run.tenant_id, .filename = "snapshot",
                .size_bytes = info->byte_count);
    writer->info = *info;
    if (!transact(writer, GB_DB_ORDINARY, reserve, err))
        return false;
    if (!gb_artifact_upload_open(writer->snapshots->store, writer->id, &metadata, &writer->upload,
                                 err))
        return GB_WRAP(err, "cannot store the snapshot");
    GB_AUTO_FREE char *piece = gb_alloc(PIECE_BYTES);
    for (size_t got = 1; got;) {
        if (!check_wanted(writer, err) ||
            !gb_capture_read(capture, piece, PIECE_BYTES, &got, err) ||
            (gb_wall_ms() - writer->renewed_ms > RENEWAL_MS &&
             !renew(writer->snapshots->db, writer, err)))
            return false;
        if (!(got ? gb_artifact_upload_write(writer->upload, piece, got, err)
                  : gb_artifact_upload_commit(writer->upload, &writer->ref, err)))
            return GB_WRAP(err, "cannot store the snapshot");
    }
    return true;
}

/* An executor's clock stands still while its host sleeps, so only the executor can tell whether a
 * sandbox whose hard cap seems past has ended. */
bool gb_snapshot_reach(gb_snapshots *snapshots, const gb_run *run, gb_execution **port,
                       gb_error *err)
{
    gb_sandbox_state state = gb_run_sandbox_state(run);
    if (state != GB_SANDBOX_LIVE && state != GB_SANDBOX_ENDED)
        return GB_FAIL(err, GB_WORKSPACE_LOST, "the run's sandbox is gone");
    return gb_roster_reach(snapshots->roster, run, port, err);
}

bool gb_snapshot_take(gb_snapshot_writer *writer, gb_capture_options options, gb_capture_info *info,
                      gb_error *err)
{
    const gb_run *run = &writer->run;
    gb_snapshots *snapshots = writer->snapshots;
    GB_AUTO(gb_capture) *capture = NULL;
    gb_execution *port;
    if (!gb_snapshot_reach(snapshots, run, &port, err) ||
        !find_room(snapshots->db, writer, &options.max_bytes, err))
        return false;
    options.max_bytes = GB_MAX(options.max_bytes, 1); /* it may be unchanged, and need none */
    if (!gb_capture_take(port, &run->sandbox, &options, &capture, info, err))
        return err->status == GB_QUOTA_EXCEEDED && fail_for_cap(writer, err);
    return info->unchanged || gb_snapshot_write(writer, capture, info, err);
}

static bool show_row(gb_db *tx, void *context, gb_error *err)
{
    gb_snapshot_writer *writer = context;
    const gb_snapshot_request *request = &writer->request;
    const gb_idempotency *once = request->once && *request->once->key_sha256 ? request->once : NULL;
    int64_t expires_at_ms =
        gb_wall_ms() + (int64_t)writer->snapshots->config->retention_days * GB_DAY_MS;
    bool expires = request->purpose == GB_SNAPSHOT_REQUESTED && !request->name;
    uint64_t room;
    return (!request->name || find_room(tx, writer, &room, err)) && renew(tx, writer, err) &&
           gb_db_run(tx,
                     "UPDATE snapshots SET state = $2, name = $3, memory = $4, sha256 = $5, "
                     "block_digests = $6, expires_at = $7, key_sha256 = $8, request_sha256 = $9 "
                     "WHERE snapshot_id = $1",
                     GB_VALUES(GB_SQL_TEXT(writer->id),
                               GB_SQL_TEXT(request->purpose == GB_SNAPSHOT_FOR_FORK ? "hidden"
                                                                                    : "stored"),
                               GB_SQL_TEXT(request->name), GB_SQL_NUMBER(writer->info.memory),
                               GB_SQL_TEXT(writer->ref.sha256),
                               GB_SQL_TEXT(gb_artifact_upload_blocks(writer->upload)),
                               expires ? GB_SQL_NUMBER(expires_at_ms) : GB_SQL_NULL,
                               GB_SQL_TEXT(once ? once->key_sha256 : NULL),
                               GB_SQL_TEXT(once ? once->request_sha256 : NULL)),
                     NULL, err) &&
           (!writer->also || writer->also(tx, writer->context, err));
}

bool gb_snapshot_commit(gb_snapshot_writer *writer,
                        bool (*also)(gb_db *tx, void *context, gb_error *err), void *context,
                        gb_error *err)
{
    writer->also = also;
    writer->context = context;
    if (!transact(writer, GB_DB_SYNCED, show_row, err))
        return false;
    writer->has_row = false;
    gb_metrics *metrics = writer->snapshots->metrics;
    const char *purpose = purpose_names[writer->request.purpose];
    gb_metric_add(metrics, &stored, purpose, 1);
    gb_metric_add(metrics, &written, NULL, (double)writer->ref.size_bytes);
    gb_metric_add(metrics, &durations, "store", (double)(gb_now_ms() - writer->opened_ms) / 1000);
    GB_LOG(GB_INFO, "snapshot.stored", GB_TEXT("tenant", writer->run.tenant_id),
           GB_TEXT("run", writer->run.id), GB_TEXT("snapshot", writer->id),
           GB_TEXT("purpose", purpose), GB_NUMBER("bytes", writer->ref.size_bytes));
    return true;
}

bool gb_snapshot_is_being_written(gb_db *db, const char *run_id, bool *is, gb_error *err)
{
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(db, "SELECT 1 FROM snapshots WHERE run_id = $1 AND state = 'writing'",
                   GB_VALUES(GB_SQL_TEXT(run_id)), &rows, err))
        return false;
    *is = gb_rows_count(rows) > 0;
    return true;
}

typedef struct restore {
    gb_snapshots *snapshots;
    const gb_stored_snapshot *snapshot;
    gb_memory_wish memory;
    gb_restore_info *info;
    gb_artifact_ref ref;
    const char *blocks;
} restore;

static bool read_piece(void *reader, void *data, size_t capacity, size_t *got, gb_error *err)
{
    return gb_artifact_reader_read(reader, data, capacity, got, err);
}

static bool restore_on(void *context, gb_execution *port, const gb_spec *spec, gb_handle *handle,
                       gb_error *err)
{
    const restore *self = context;
    GB_AUTO(gb_artifact_reader) *reader = NULL;
    return gb_artifact_reader_open_range(self->snapshots->store, self->snapshot->tenant_id,
                                         &self->ref, self->blocks, 0, self->ref.size_bytes, &reader,
                                         err) &&
           gb_snapshot_restore(port, spec, self->memory, read_piece, reader, handle, self->info,
                               err);
}

bool gb_snapshot_provision(gb_snapshots *snapshots, const gb_stored_snapshot *snapshot,
                           const gb_spec *spec, gb_memory_wish memory,
                           char address[GB_EXECUTOR_ADDRESS_SIZE], gb_handle *handle,
                           gb_restore_info *info, gb_error *err)
{
    int64_t started_ms = gb_now_ms();
    GB_AUTO(gb_rows) *rows = NULL;
    if (!gb_db_run(snapshots->db,
                   "SELECT COALESCE(block_digests, '') FROM snapshots WHERE snapshot_id = $1",
                   GB_VALUES(GB_SQL_TEXT(snapshot->id)), &rows, err))
        return false;
    restore self = {snapshots,
                    snapshot,
                    memory,
                    info,
                    {.size_bytes = snapshot->size_bytes},
                    gb_rows_count(rows) ? gb_rows_text(rows, 0, 0) : ""};
    GB_SET_STRING(self.ref.artifact_id, snapshot->id);
    if (gb_roster_start(snapshots->roster, spec, &(gb_starter){restore_on, &self}, address, handle,
                        err)) {
        gb_metric_add(snapshots->metrics, &durations, "restore",
                      (double)(gb_now_ms() - started_ms) / 1000);
        return true;
    }
    if (err->status != GB_ARTIFACT_INTEGRITY && err->status != GB_NOT_FOUND)
        return GB_WRAP(err, "cannot start from snapshot %s", snapshot->id);
    GB_LOG(GB_ERROR, "snapshot.corrupt", GB_TEXT("tenant", snapshot->tenant_id),
           GB_TEXT("snapshot", snapshot->id), GB_TEXT("message", err->message));
    return GB_FAIL(err, GB_ARTIFACT_INTEGRITY,
                   "the stored bytes of snapshot %s are missing or damaged, so none were used: "
                   "restore them from a backup, or %s",
                   snapshot->id,
                   strcmp(snapshot->run_id, spec->run_id) == 0
                       ? "delete the snapshot to go on with an empty workspace"
                       : "start a run from another");
}
