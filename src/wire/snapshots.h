/* What a client and the executor say about snapshots.
 *
 *   capture {handle, options}        REPLY {info, capture}. The executor holds the capture until
 *                                    the client hangs up, or is silent for GB_CAPTURE_HOLD_MS. At
 *                                    the client's ACK it sends the stream as DATA... and END.
 *   restore {spec, memory}           ACK; the client's DATA... and END; REPLY as for `provision`,
 *                                    with {info}
 *   restore {spec, memory, capture}  that REPLY alone */
#ifndef GB_WIRE_SNAPSHOTS_H
#define GB_WIRE_SNAPSHOTS_H

#include <glovebox/error.h>
#include <jansson.h>

/* Those operations, and `keep` in a spec. */
#define GB_FEATURE_SNAPSHOTS "snapshots"

#define GB_MARK_SIZE 128
#define GB_REASON_SIZE 320
#define GB_CAPTURE_HOLD_MS (15 * 60 * 1000)

typedef enum gb_memory_wish {
    GB_WITHOUT_MEMORY,
    GB_MEMORY_IF_POSSIBLE, /* else the files alone, with the reason */
    GB_MEMORY_REQUIRED,
} gb_memory_wish;

typedef struct gb_capture_options {
    gb_memory_wish memory;
    uint64_t max_bytes; /* of the stream; 0 for no limit but the host's disk */
    bool for_copies;    /* it is packed for speed and not for size, and gets no mark */
    /* From an earlier capture or restore that is safely stored, or empty. */
    char unchanged_since[GB_MARK_SIZE];
} gb_capture_options;

typedef struct gb_capture_info {
    bool unchanged; /* the snapshot of that mark still holds all that was asked for */
    uint64_t byte_count;
    bool memory;
    char why_no_memory[GB_REASON_SIZE]; /* printable ASCII; empty unless it was wished for */
    char mark[GB_MARK_SIZE];            /* opaque and printable; it may be empty */
} gb_capture_info;

typedef struct gb_restore_info {
    bool memory; /* the processes run again */
    char why_no_memory[GB_REASON_SIZE];
    char mark[GB_MARK_SIZE]; /* of the new sandbox, as it was restored; empty for a copy */
} gb_restore_info;

/* The decoders fail with GB_EXECUTION_REJECTED. */
json_t *gb_capture_options_encode(const gb_capture_options *options);
bool gb_capture_options_decode(json_t *message, gb_capture_options *options, gb_error *err);
json_t *gb_capture_info_encode(const gb_capture_info *info);
bool gb_capture_info_decode(json_t *message, gb_capture_info *info, gb_error *err);
json_t *gb_restore_info_encode(const gb_restore_info *info);
bool gb_restore_info_decode(json_t *message, gb_restore_info *info, gb_error *err);
bool gb_memory_wish_decode(json_t *message, gb_memory_wish *wish, gb_error *err);

#endif
