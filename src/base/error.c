#include "base/error.h"

#include "base/memory.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *const status_names[] = {
    [GB_OK] = "ok",
    [GB_EXECUTION_UNAVAILABLE] = "execution_unavailable",
    [GB_EXECUTION_REJECTED] = "execution_rejected",
    [GB_SANDBOX_ESCAPE_SUSPECTED] = "sandbox_escape_suspected",
    [GB_OUTCOME_UNKNOWN] = "outcome_unknown",
    [GB_WORKSPACE_LOST] = "workspace_lost",
    [GB_WORKSPACE_ESCAPE] = "workspace_escape",
    [GB_LEASE_LOST] = "lease_lost",
    [GB_TOOL_VALIDATION] = "tool_validation",
    [GB_BAD_REQUEST] = "bad_request",
    [GB_TOO_LARGE] = "too_large",
    [GB_UNAUTHENTICATED] = "unauthenticated",
    [GB_FORBIDDEN] = "forbidden",
    [GB_POLICY_DENIED] = "policy_denied",
    [GB_NOT_FOUND] = "not_found",
    [GB_RUN_NOT_ACTIVE] = "run_not_active",
    [GB_APPROVAL_REQUIRED] = "approval_required",
    [GB_ARTIFACT_INTEGRITY] = "artifact_integrity",
    [GB_QUOTA_EXCEEDED] = "quota_exceeded",
    [GB_CREDENTIAL_UNAVAILABLE] = "credential_unavailable",
    [GB_STORE_UNAVAILABLE] = "store_unavailable",
    [GB_FETCH_FAILED] = "fetch_failed",
    [GB_CONFIGURATION] = "configuration",
    [GB_INTERNAL] = "internal",
};

const char *gb_status_name(gb_status status)
{
    return status_names[(size_t)status < GB_COUNT(status_names) ? status : GB_INTERNAL];
}

gb_status gb_status_from_name(const char *name)
{
    for (size_t i = GB_OK + 1; i < GB_COUNT(status_names); i++)
        if (strcmp(status_names[i], name) == 0)
            return (gb_status)i;
    return GB_INTERNAL;
}

/* Formats aside, because the arguments and the cause may point into the message. */
__attribute__((format(printf, 3, 0))) static void compose(gb_error *err, const char *cause,
                                                          const char *format, va_list arguments)
{
    int saved = errno;
    char text[sizeof err->message];
    vsnprintf(text, sizeof text, format, arguments);
    size_t length = strlen(text);
    if (cause && gb_set_string(text + length, sizeof text - length, ": "))
        gb_set_string(text + length + 2, sizeof text - length - 2, cause);
    GB_SET_STRING(err->message, text);
    errno = saved;
}

void gb_error_set(gb_error *err, gb_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    err->status = status;
    compose(err, NULL, format, arguments);
    va_end(arguments);
}

void gb_error_set_errno(gb_error *err, gb_status status, const char *format, ...)
{
    const char *cause = strerrordesc_np(errno);
    va_list arguments;
    va_start(arguments, format);
    err->status = status;
    compose(err, cause, format, arguments);
    va_end(arguments);
}

void gb_error_wrap(gb_error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(err, err->message, format, arguments);
    va_end(arguments);
}

bool gb_read_sized(void *current, size_t current_size, const void *given, gb_error *err)
{
    size_t size = given ? *(const size_t *)given : 0;
    if (given && (size < sizeof size || size > 4096))
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "a struct's size is not set: use GB_INIT");
    for (size_t i = current_size; i < size; i++)
        if (((const char *)given)[i])
            return GB_FAIL(err, GB_EXECUTION_REJECTED,
                           "a struct sets a field from a later libglovebox: upgrade the library");
    memset(current, 0, current_size);
    if (given)
        memcpy(current, given, GB_MIN(size, current_size));
    *(size_t *)current = current_size;
    return true;
}
