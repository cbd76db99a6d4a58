/* Waiting on descriptors in a way that a closing grant, or a caller's hang-up, cuts short. */
#ifndef GB_EGRESS_WAITING_H
#define GB_EGRESS_WAITING_H

#include <glovebox/cancel.h>
#include <poll.h>

/* poll(), with `watches[count]` as room for the token, which may be NULL. False at the deadline,
 * and once the token has fired. */
bool gb_poll_unless(const gb_cancel *cancel, struct pollfd *watches, size_t count,
                    int64_t deadline);

bool gb_readable_unless(const gb_cancel *cancel, int fd, int64_t deadline);

#endif
