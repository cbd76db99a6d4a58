/* One request on its way out, which libcurl makes a step at a time, so that each body goes at the
 * pace of its reader. Fields are a gb_strings of each name and then its value. */
#ifndef GB_WORKER_EGRESS_BROKER_TRANSFER_H
#define GB_WORKER_EGRESS_BROKER_TRANSFER_H

#include "base/strings.h"
#include "worker/egress/uplink.h"

#define GB_TRANSFER_IDLE_MS (30 * 60 * 1000)
#define GB_NO_BODY (-2)
#define GB_UNKNOWN_LENGTH (-1)

/* Start it with the first part, and all else zero. */
typedef struct gb_transfer {
    CURLM *pool; /* keeps the connection for the next transfer */
    const gb_cancel *cancel;
    void *context;
    int (*dial)(void *context);      /* gives a checked socket or -1, if the pool has none */
    bool (*on_ready)(void *context); /* the host is verified, and nothing has been sent */
    struct curl_slist *lines;        /* the request's headers, from gb_header_lines_add */

    unsigned status;
    gb_strings fields;
    gb_buffer body; /* as it came; the caller consumes it */
    uint64_t sent, received;
    bool has_head, over;
    CURLcode outcome; /* once it is over */

    /* The rest belongs to transfer.c. */
    CURL *handle;
    const char *upload;
    size_t upload_size, head_bytes;
    bool upload_ended, paused;
    int unused_socket;
} gb_transfer;

/* `length` is the body's, or one of the two above. */
void gb_transfer_begin(gb_transfer *self, gb_uplink *uplink, const char *method, const char *url,
                       int64_t length);

/* Each returns early once the transfer is over. The second ends the request's body. */
void gb_transfer_write(gb_transfer *self, const char *data, size_t size);
void gb_transfer_await_head(gb_transfer *self);
void gb_transfer_await_body(gb_transfer *self);

void gb_transfer_release(gb_transfer *self);

/* The first value of that name, or NULL. */
const char *gb_field_value(const gb_strings *fields, const char *name);

#endif
