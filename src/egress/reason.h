/* Why an attempt to connect went as it did. The names are stored and shown, so they are stable. */
#ifndef GB_EGRESS_REASON_H
#define GB_EGRESS_REASON_H

#include <stddef.h>

/* Zero refuses. */
typedef enum gb_reason {
    GB_REASON_NOT_ALLOWLISTED,
    GB_REASON_PORT_NOT_ALLOWLISTED,
    GB_REASON_NOT_PUBLIC_HTTPS,
    GB_REASON_IP_LITERAL,
    GB_REASON_INVALID_HOST,
    GB_REASON_PRIVATE_ADDRESS,
    GB_REASON_TLS_NAME_MISMATCH,
    GB_REASON_TLS_HELLO_INVALID,
    GB_REASON_BAD_REQUEST,
    GB_REASON_RESOLVE_FAILED,
    GB_REASON_CONNECT_FAILED,
    GB_REASON_UPSTREAM_FAILED,
    GB_REASON_UPSTREAM_REFUSED,
    GB_REASON_OVERLOADED,
    GB_REASON_TOO_MANY_ATTEMPTS,
    GB_REASON_GRANT_CLOSED,
    /* The broker's. */
    GB_REASON_HTTPS_REQUIRED,
    GB_REASON_METHOD_REFUSED,
    GB_REASON_PATH_REFUSED,
    GB_REASON_UPGRADE_REFUSED,
    GB_REASON_CREDENTIAL_UNAVAILABLE,
    GB_REASON_CERTIFICATE_INVALID,
    GB_REASON_MIRROR_REDIRECT,
    GB_REASON_ENCODING_REFUSED,
    GB_REASON_REQUEST_FAILED,
    GB_REASON_NOT_RECORDED,
    GB_REASON_ALLOWED,
    GB_REASON_COUNT,
} gb_reason;

typedef struct gb_reason_words {
    const char *name;
    const char *status; /* of the proxy's answer */
    const char *explanation;
} gb_reason_words;

extern const gb_reason_words gb_reasons[GB_REASON_COUNT];

/* GB_REASON_COUNT for a name that is none of them. */
gb_reason gb_reason_from_name(const char *name);

#endif
