/* A snapshot's bytes on their way to and from the store, in constant memory. */
#ifndef GB_WORKER_RUNS_SNAPSHOT_STREAMS_H
#define GB_WORKER_RUNS_SNAPSHOT_STREAMS_H

#include "wire/client/snapshots.h"
#include "worker/runs/snapshots.h"

typedef enum gb_snapshot_purpose {
    GB_SNAPSHOT_REQUESTED,
    GB_SNAPSHOT_KEPT,
    GB_SNAPSHOT_FOR_FORK, /* hidden from the start */
} gb_snapshot_purpose;

/* What it points at must outlive the writer. */
typedef struct gb_snapshot_request {
    gb_snapshot_purpose purpose;
    const char *name;           /* or NULL */
    const gb_idempotency *once; /* or NULL */
    const gb_cancel *cancel;    /* or NULL */
    bool impatient;             /* it fails rather than wait for another writer */
} gb_snapshot_request;

/* Freeing a writer without a commit stores nothing. The store is first contacted for a write. */
typedef struct gb_snapshot_writer gb_snapshot_writer;

/* Waits until no other snapshot of the run is being written, by any worker. */
bool gb_snapshot_writer_open(gb_snapshots *snapshots, const gb_run *run,
                             const gb_snapshot_request *request, gb_snapshot_writer **writer,
                             gb_error *err);
void gb_snapshot_writer_free(gb_snapshot_writer *writer);
GB_DEFINE_AUTO(gb_snapshot_writer)

/* Reads the run again, which may have changed during that wait. */
bool gb_snapshot_writer_refresh(gb_snapshot_writer *writer, gb_run *run, gb_error *err);

const char *gb_snapshot_writer_id(const gb_snapshot_writer *writer);

/* Streams a capture into the store. */
bool gb_snapshot_write(gb_snapshot_writer *writer, gb_capture *capture, const gb_capture_info *info,
                       gb_error *err);

/* The executor to ask for a capture. GB_WORKSPACE_LOST if the run is known to have no sandbox. */
bool gb_snapshot_reach(gb_snapshots *snapshots, const gb_run *run, gb_execution **port,
                       gb_error *err);

/* Captures the run's sandbox, within the cap, and writes it unless it is unchanged. */
bool gb_snapshot_take(gb_snapshot_writer *writer, gb_capture_options options, gb_capture_info *info,
                      gb_error *err);

/* Makes the snapshot durable and visible. `also`, if not NULL, is part of that transaction. */
bool gb_snapshot_commit(gb_snapshot_writer *writer,
                        bool (*also)(gb_db *tx, void *context, gb_error *err), void *context,
                        gb_error *err);

bool gb_snapshot_is_being_written(gb_db *db, const char *run_id, bool *is, gb_error *err);

/* gb_roster_provision from a snapshot, of which nothing is used until all has been verified. */
bool gb_snapshot_provision(gb_snapshots *snapshots, const gb_stored_snapshot *snapshot,
                           const gb_spec *spec, gb_memory_wish memory,
                           char address[GB_EXECUTOR_ADDRESS_SIZE], gb_handle *handle,
                           gb_restore_info *info, gb_error *err);

#endif
