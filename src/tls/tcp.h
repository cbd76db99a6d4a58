/* The TCP sockets under TLS. None of them blocks. An address is HOST:PORT, or [IPV6]:PORT. */
#ifndef GB_TLS_TCP_H
#define GB_TLS_TCP_H

#include <glovebox/error.h>

#define GB_TCP_SILENCE_MS 15000

/* Checks the form alone. */
bool gb_tcp_check_address(const char *address, gb_error *err);

/* The deadline does not bound the look-up of a name. Closing the socket resets the connection:
 * the peer learns of it even behind unread data, and no port is left waiting. */
bool gb_tcp_connect(const char *address, int64_t deadline, int *fd, gb_error *err);

bool gb_tcp_listen(const char *address, int *fd, gb_error *err);

/* Notices a peer that has gone without a word. TCP_USER_TIMEOUT would not do: it also ends a
 * connection whose reader is alive and merely slow, as a command's may be for minutes. Here both
 * ends send keep-alive probes, and any segment at all is a sign of life. */
typedef struct gb_tcp_pulse {
    int fd;
    uint32_t segments;
    int64_t heard_at, next_check;
} gb_tcp_pulse;

gb_tcp_pulse gb_tcp_pulse_of(int fd);

/* False after GB_TCP_SILENCE_MS of nothing. Call it again by `next_check`. */
bool gb_tcp_alive(gb_tcp_pulse *pulse);

#endif
