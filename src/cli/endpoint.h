/* Where a server is and how to prove who we are, as settings of libcurl. Part of the client. */
#ifndef GB_CLI_ENDPOINT_H
#define GB_CLI_ENDPOINT_H

#include <curl/curl.h>
#include <glovebox/error.h>

typedef struct gb_endpoint {
    char *url;             /* as given */
    char *token, *ca_file; /* or NULL */
    char *base;            /* what a target is appended to */
    char *socket;          /* NULL for TCP */
    int socket_directory;  /* or -1; a path that is too long for sun_path goes through it */
} gb_endpoint;

/* Release the endpoint even after a failure. */
bool gb_endpoint_parse(const char *url, const char *token, const char *ca_file,
                       gb_endpoint *endpoint, gb_error *err);
void gb_endpoint_release(gb_endpoint *endpoint);

/* Points a handle at `target`. False if libcurl lacks something that this needs. */
bool gb_endpoint_apply(const gb_endpoint *endpoint, const char *target, CURL *handle);

/* Explains a transfer that failed. `detail` is libcurl's error buffer. Returns false. */
bool gb_endpoint_fail(const gb_endpoint *endpoint, CURL *handle, CURLcode code, const char *detail,
                      gb_error *err);

#endif
