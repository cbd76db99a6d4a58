/* The chunks of a connection that a door keeps. The input's first byte says how much one read
 * gives, and the rest is what the worker sends inside TLS. */
#include "base/fd.h"
#include "fuzz/support/frames.h"
#include "fuzz/support/target.h"
#include "tls/pump.h"

#include <endian.h>
#include <string.h>

#define LENGTH_SIZE sizeof(uint32_t)

static bytes unread;
static size_t read_max;
static int executor;
static gb_buffer delivered;

bool __wrap_gb_tls_is_kept(const SSL *session);
int __wrap_SSL_read(SSL *session, void *into, int size);
int __wrap_SSL_write(SSL *session, const void *data, int size);

bool __wrap_gb_tls_is_kept(const SSL *session)
{
    (void)session;
    return true;
}

int __wrap_SSL_read(SSL *session, void *into, int size)
{
    (void)session;
    receive_all(executor, &delivered); /* so that the pump never waits for room */
    size_t given = GB_MIN(GB_MIN((size_t)size, read_max), unread.size);
    memcpy(into, unread.data, given);
    unread = (bytes){unread.data + given, unread.size - given};
    return (int)given;
}

int __wrap_SSL_write(SSL *session, const void *data, int size)
{
    (void)session, (void)data;
    return size;
}

/* True if a mark ends them. What follows it stays in `from`. */
static bool take_chunks(bytes *from, gb_buffer *joined)
{
    while (from->size >= LENGTH_SIZE) {
        uint32_t length;
        memcpy(&length, from->data, LENGTH_SIZE);
        size_t present = GB_MIN(le32toh(length), from->size - LENGTH_SIZE);
        gb_buffer_append(joined, from->data + LENGTH_SIZE, present);
        *from = (bytes){from->data + LENGTH_SIZE + present, from->size - LENGTH_SIZE - present};
        if (length == 0)
            return true;
    }
    return false;
}

static bool pump_to(int local, gb_tls_outcome *outcome)
{
    static SSL_CTX *door;
    if (!door)
        door = SSL_CTX_new(TLS_server_method());
    SSL *session = SSL_new(door);
    SSL_set_accept_state(session);
    gb_error err = {0};
    bool finished = gb_tls_pump(session, local, outcome, &err);
    SSL_free(session);
    return finished;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    read_max = LENGTH_SIZE + data[0];
    bytes rest = unread = (bytes){data + 1, size - 1};
    GB_AUTO_BUFFER expected = {0};
    bool marked = take_chunks(&rest, &expected);

    int pair[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == 0);
    GB_AUTO_CLOSE int local = pair[0];
    GB_AUTO_CLOSE int far_end = executor = pair[1];
    gb_tls_outcome outcome;
    REQUIRE(pump_to(local, &outcome) == marked && outcome.reusable == marked);
    receive_all(far_end, &delivered);
    GB_AUTO_BUFFER received = delivered;
    delivered = (gb_buffer){0};
    REQUIRE(same_bytes(&received, &expected));
    /* What follows the mark belongs to the next operation. */
    REQUIRE(!marked || unread.size == rest.size);
    return 0;
}
