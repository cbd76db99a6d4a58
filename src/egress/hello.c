#include "egress/hello.h"

#include "egress/names.h"

#include <string.h>

#define HELLO_BYTES_MAX (64 * 1024) /* with its records' headers */
#define RECORD_CHANGE_CIPHER 20
#define RECORD_HANDSHAKE 22
#define RECORD_HEARTBEAT 24
#define VERSION_MAJOR 3
#define CLIENT_HELLO 1
#define EXTENSION_SERVER_NAME 0
#define NAME_TYPE_HOST 0

/* All reading goes through the three functions below, which never pass the end. */
typedef struct span {
    const uint8_t *data;
    size_t size;
} span;

static bool take(span *from, size_t size, span *part)
{
    if (size > from->size)
        return false;
    *part = (span){from->data, size};
    *from = (span){from->data + size, from->size - size};
    return true;
}

static bool take_number(span *from, size_t width, size_t *number)
{
    span digits;
    if (!take(from, width, &digits))
        return false;
    *number = 0;
    for (size_t i = 0; i < width; i++)
        *number = *number << 8 | digits.data[i];
    return true;
}

static bool take_vector(span *from, size_t width, span *part)
{
    size_t size;
    return take_number(from, width, &size) && take(from, size, part);
}

/* Exactly one name: servers differ on which of two they would believe. */
static gb_reason check_name(gb_hello_check *check, span extension)
{
    span list, name;
    size_t type;
    if (!take_vector(&extension, 2, &list) || !take_number(&list, 1, &type) ||
        type != NAME_TYPE_HOST || !take_vector(&list, 2, &name) || list.size || extension.size)
        return GB_REASON_TLS_HELLO_INVALID;
    gb_host_kind kind = gb_host_read((const char *)name.data, name.size, check->named);
    return kind == GB_HOST_NAME && strcmp(check->named, check->expected) == 0
               ? GB_REASON_ALLOWED
               : GB_REASON_TLS_NAME_MISMATCH;
}

static gb_reason check_hello(gb_hello_check *check, span hello)
{
    span version_and_random, session, ciphers, compression, extensions = {0};
    if (!take(&hello, 2 + 32, &version_and_random) || !take_vector(&hello, 1, &session) ||
        !take_vector(&hello, 2, &ciphers) || !take_vector(&hello, 1, &compression) ||
        (hello.size && !take_vector(&hello, 2, &extensions)) || hello.size)
        return GB_REASON_TLS_HELLO_INVALID;
    gb_reason reason = GB_REASON_ALLOWED;
    while (extensions.size && reason == GB_REASON_ALLOWED) {
        size_t type;
        span extension;
        if (!take_number(&extensions, 2, &type) || !take_vector(&extensions, 2, &extension))
            return GB_REASON_TLS_HELLO_INVALID;
        if (type == EXTENSION_SERVER_NAME)
            reason = check_name(check, extension);
    }
    return reason;
}

/* A hello may be cut into any number of records. False while it is incomplete. */
static bool judge_records(gb_hello_check *check, span stream, gb_reason *reason)
{
    GB_AUTO_BUFFER joined = {0};
    span header, fragment, hello;
    *reason = GB_REASON_TLS_HELLO_INVALID;
    while (take(&stream, 3, &header)) {
        if (header.data[0] != RECORD_HANDSHAKE)
            return true;
        if (!take_vector(&stream, 2, &fragment))
            break;
        gb_buffer_append(&joined, fragment.data, fragment.size);
        span message = {(const uint8_t *)joined.data, joined.length};
        size_t type;
        if (fragment.size == 0 || !take_number(&message, 1, &type) || type != CLIENT_HELLO)
            return true;
        if (take_vector(&message, 3, &hello)) {
            if (message.size == 0)
                *reason = check_hello(check, hello);
            return true;
        }
    }
    return false;
}

gb_screening gb_screen_hello(void *check, gb_buffer *held, gb_buffer *cleared)
{
    (void)cleared;
    span stream = {(const uint8_t *)held->data, GB_MIN(held->length, HELLO_BYTES_MAX)};
    if (stream.size == 0)
        return GB_SCREEN_MORE;
    /* Any kind of record counts as TLS, since some servers skip an alert before the hello. */
    if (stream.data[0] < RECORD_CHANGE_CIPHER || stream.data[0] > RECORD_HEARTBEAT ||
        (stream.size > 1 && stream.data[1] != VERSION_MAJOR))
        return GB_SCREEN_OPAQUE;
    gb_reason reason;
    if (!judge_records(check, stream, &reason) && stream.size < HELLO_BYTES_MAX)
        return GB_SCREEN_MORE;
    ((gb_hello_check *)check)->refusal = reason;
    return reason == GB_REASON_ALLOWED ? GB_SCREEN_OPAQUE : GB_SCREEN_REFUSED;
}
