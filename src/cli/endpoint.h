/* Where a server is and how to prove who we are, as settings of libcurl. Part of the client. */
#ifndef GB_CLI_ENDPOINT_H
#define GB_CLI_ENDPOINT_H

#include "base/buffer.h"
#include "cli/broker.h"

#include <curl/curl.h>
#include <glovebox/error.h>

typedef struct gb_endpoint {
    char *url;             /* as given */
    char *token;           /* or NULL */
    gb_buffer authorities; /* in PEM form; empty for the system's */
    char *base;            /* what a target is appended to */
    gb_broker *broker;     /* connects to a unix socket; NULL for TCP */
    bool is_copy;          /* so the broker is the original's */
    int connect_error;     /* the errno of the broker's last try */
    int connection;        /* from the broker, until it replaces libcurl's `stand_in`; or -1 */
    int stand_in;
} gb_endpoint;

/* Release the endpoint even after a failure. */
bool gb_endpoint_parse(const char *url, const char *token, const char *ca_file,
                       gb_endpoint *endpoint, gb_error *err);

/* The original must outlive the copy. */
void gb_endpoint_copy(const gb_endpoint *original, gb_endpoint *copy);
void gb_endpoint_release(gb_endpoint *endpoint);

/* Points a handle at `target`. False if libcurl lacks something that this needs. */
bool gb_endpoint_apply(gb_endpoint *endpoint, const char *target, CURL *handle);

/* Explains a transfer that failed. `detail` is libcurl's error buffer. Returns false. */
bool gb_endpoint_fail(const gb_endpoint *endpoint, CURL *handle, CURLcode code, const char *detail,
                      gb_error *err);

#endif
