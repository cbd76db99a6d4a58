/* The body of a fetched reply on its way into a result: whole if it is short text, and otherwise
 * streamed into an artifact, with only its start kept. */
#ifndef GB_WORKER_EGRESS_DOWNLOAD_H
#define GB_WORKER_EGRESS_DOWNLOAD_H

#include "artifacts/catalog/catalog.h"
#include "worker/calls/call.h"
#include "worker/egress/outbound.h"

/* Start it with `call` and `url`, and all else zero. */
typedef struct gb_download {
    gb_run_call *call;
    const gb_url *url; /* names the artifact */
    gb_buffer start;
    uint64_t size;
    gb_intake *intake;
} gb_download;

#define GB_AUTO_DOWNLOAD GB_CLEANUP(gb_download_release) gb_download

/* An on_body, whose context is a gb_download. */
bool gb_download_take(void *context, const gb_outbound_reply *reply, const char *data, size_t size,
                      gb_error *err);

/* Sets "body", "body_truncated", "byte_count" and "artifact" in `result`. */
bool gb_download_finish(gb_download *download, const gb_outbound_reply *reply, json_t *result,
                        gb_error *err);
void gb_download_release(gb_download *download);

#endif
