/* Signed requests to one S3 bucket, safe with threads. The endpoint is the operator's choice, so
 * it does not pass the outbound guard; redirects and proxy variables are ignored. */
#ifndef GB_ARTIFACTS_STORE_S3_CLIENT_H
#define GB_ARTIFACTS_STORE_S3_CLIENT_H

#include "artifacts/store/store.h"

typedef struct gb_s3_client gb_s3_client;

typedef struct gb_s3_request {
    const char *method;
    const char *key;   /* needs no escaping; NULL for the bucket */
    const char *query; /* escaped, sorted by name and with every "=": it is signed as it is */
    const void *body;
    size_t body_size;
    /* If `range_size` is set, that part of the object is read into `range`. */
    void *range;
    uint64_t range_start;
    size_t range_size;
    /* For a request whose 200 comes first, and its outcome minutes later: the tag of success. */
    const char *awaited;
} gb_s3_request;

typedef struct gb_s3_reply {
    long status;
    gb_buffer body;
    char etag[128];
    uint64_t object_size; /* for a range or a HEAD */
    bool is_marker;       /* a DELETE made a delete marker */
} gb_s3_reply;

#define GB_AUTO_S3_REPLY GB_CLEANUP(gb_s3_reply_release) gb_s3_reply
void gb_s3_reply_release(gb_s3_reply *reply);

bool gb_s3_client_open(const gb_s3_options *options, gb_s3_client **client, gb_error *err);
void gb_s3_client_free(gb_s3_client *client);

bool gb_s3_client_follow_keys(gb_s3_client *client, const gb_s3_key_files *files, gb_error *err);

/* Tries again after a passing failure. A missing key or upload fails with GB_NOT_FOUND. */
bool gb_s3_send(gb_s3_client *client, const gb_s3_request *request, gb_s3_reply *reply,
                gb_error *err);

/* The text of the next <name> at or after `*cursor`, which moves past it. For free(), or NULL.
 * S3's replies are flat, and the values that the store uses hold no elements. */
char *gb_s3_element(const char **cursor, const char *name);

/* A query's value, for free(). */
char *gb_s3_escape(const char *text);

#endif
