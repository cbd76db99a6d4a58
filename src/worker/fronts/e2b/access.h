/* Who is calling, and about which sandbox. */
#ifndef GB_WORKER_FRONTS_E2B_ACCESS_H
#define GB_WORKER_FRONTS_E2B_ACCESS_H

#include "worker/fronts/http/route.h"
#include "worker/operations/e2b.h"

#include <limits.h>

/* A route's `credential`. All but the first are a sandbox's own. */
enum {
    GB_E2B_KEY,
    GB_E2B_ENVD,     /* its access token */
    GB_E2B_SIGNED,   /* that, or a signature made with it; the query has GB_E2B_SIGNED_FIELDS */
    GB_E2B_EXECUTE,  /* its access token, for the interpreter's port */
    GB_E2B_CONTEXTS, /* there, either of its tokens */
};

// clang-format off
#define GB_E2B_SIGNED_FIELDS                                                                       \
    {"path", GB_STRING, .optional = true, .maximum = PATH_MAX - 1},                                \
    {"username", GB_STRING, .optional = true, .maximum = GB_USER_BYTES_MAX},                       \
    {"signature", GB_STRING, .optional = true, .maximum = 64},                                     \
    {"signature_expiration", GB_INTEGER, .optional = true, .minimum = INT64_MIN}
// clang-format on

/* The `context` of a request with a sandbox's credential. */
typedef struct gb_e2b_context {
    gb_e2b_sandbox sandbox;
    int64_t deadline; /* that the client has set for a stream, or GB_NEVER */
} gb_e2b_context;

bool gb_e2b_authenticate(gb_http_request *request, gb_error *err);
void gb_e2b_context_free(void *context);

/* For such a request: its sandbox, and the caller of a call on that, once it is running. */
gb_e2b_sandbox *gb_e2b_sandbox_of(const gb_http_request *request);
bool gb_e2b_caller(gb_http_request *request, gb_caller *caller, gb_error *err);

#endif
