/* Snapshots, as a client of the executor takes and uses them. A capture is a sandbox's state at one
 * moment, which its executor holds as one opaque zstd stream until the capture is freed. It can be
 * read out, to be stored, and any number of sandboxes can be started from it on the same host. It
 * outlives its sandbox, which is stopped only while the capture is taken.
 *
 * `port` is from gb_executor_open. Any other, and an executor without GB_FEATURE_SNAPSHOTS, is
 * refused with GB_EXECUTION_REJECTED. */
#ifndef GB_WIRE_CLIENT_SNAPSHOTS_H
#define GB_WIRE_CLIENT_SNAPSHOTS_H

#include "base/memory.h"
#include "wire/snapshots.h"

#include <glovebox/execution.h>

typedef struct gb_capture gb_capture;

/* On failure the sandbox is as it was. Besides the three classes, it fails with
 *   GB_WORKSPACE_LOST, GB_LEASE_LOST   as gb_execute does
 *   GB_EXECUTION_REJECTED              memory is required and cannot be saved; it says why
 *   GB_EXECUTION_UNAVAILABLE           the host's disk has no room for it
 *   GB_QUOTA_EXCEEDED                  it would be larger than `max_bytes`
 * If `info->unchanged`, there is nothing to read or copy, and `*capture` is NULL. */
bool gb_capture_take(gb_execution *port, const gb_handle *handle, const gb_capture_options *options,
                     gb_capture **capture, gb_capture_info *info, gb_error *err);

/* Reads the stream once, from its start. `*got` is 0 at its end, after exactly `byte_count`. */
bool gb_capture_read(gb_capture *capture, void *data, size_t capacity, size_t *got, gb_error *err);

/* gb_provision on the capture's own executor, for a spec of the same tenant. Several threads may
 * call it at once, and before gb_capture_read has reached the end. It fails as the next does. */
bool gb_capture_copy(const gb_capture *capture, const gb_spec *spec, gb_memory_wish memory,
                     gb_handle *handle, gb_restore_info *info, gb_error *err);

void gb_capture_free(gb_capture *capture);
GB_DEFINE_AUTO(gb_capture)

/* Gives the next bytes of a stored stream, and none at its end. */
typedef bool gb_snapshot_source(void *context, void *data, size_t capacity, size_t *got,
                                gb_error *err);

/* gb_provision from a stream. Nothing is unpacked until the source has reached its end, so a source
 * that checks a digest there verifies the snapshot before use. The source's failure is passed on.
 * It fails as gb_provision does, and with GB_EXECUTION_REJECTED if the stream is damaged or of a
 * later format, if the files do not fit the spec's limits, if they hold a changed root and the spec
 * has no root or another image, or if memory is required and cannot be restored. */
bool gb_snapshot_restore(gb_execution *port, const gb_spec *spec, gb_memory_wish memory,
                         gb_snapshot_source *source, void *context, gb_handle *handle,
                         gb_restore_info *info, gb_error *err);

#endif
