/* The one way that anything in Glovebox fails: a class for programs, a message for people. */
#ifndef GLOVEBOX_ERROR_H
#define GLOVEBOX_ERROR_H

#include <glovebox/api.h>

/* Values are stable. New ones are added at the end. */
typedef enum gb_status {
    GB_OK,
    /* The execution port's three failure classes. */
    GB_EXECUTION_UNAVAILABLE,    /* unreachable, full or stopping; the command never started */
    GB_EXECUTION_REJECTED,       /* an invalid spec or command: the caller's bug */
    GB_SANDBOX_ESCAPE_SUSPECTED, /* an invariant broke; the sandbox is destroyed */

    GB_OUTCOME_UNKNOWN,  /* contact was lost after the command may have started */
    GB_WORKSPACE_LOST,   /* the handle's sandbox no longer exists */
    GB_WORKSPACE_ESCAPE, /* a path is malformed or leads out of the workspace */
    GB_LEASE_LOST,       /* a later lease epoch has taken the run */
    GB_TOOL_VALIDATION,
    GB_BAD_REQUEST,
    GB_TOO_LARGE,
    GB_UNAUTHENTICATED,
    GB_FORBIDDEN,
    GB_POLICY_DENIED,
    GB_NOT_FOUND,
    GB_RUN_NOT_ACTIVE,
    GB_APPROVAL_REQUIRED,
    GB_ARTIFACT_INTEGRITY,
    GB_QUOTA_EXCEEDED,
    GB_CREDENTIAL_UNAVAILABLE,
    GB_STORE_UNAVAILABLE, /* the database or the artifact store cannot be reached */
    GB_FETCH_FAILED,      /* an allowed outbound request did not complete */
    GB_CONFIGURATION,
    GB_INTERNAL, /* the host refused something that should have worked */
} gb_status;

typedef struct gb_error {
    gb_status status;
    char message[1024];
} gb_error;

/* The status as the HTTP API spells it, such as "execution_rejected". */
GB_API const char *gb_status_name(gb_status status);

#endif
