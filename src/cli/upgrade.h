/* A connection to the server that has switched from HTTP to frames. libcurl makes it, and a thread
 * carries its bytes to and from a local socket, so that the frames are the same over TLS. */
#ifndef GB_CLI_UPGRADE_H
#define GB_CLI_UPGRADE_H

#include "cli/client.h"
#include "wire/link.h"

#define GB_UPGRADE_HEAD_MAX 16384

typedef struct gb_upgraded gb_upgraded;

/* Attends to the client's watch, and waits for a busy server, as any request does. The client must
 * outlive the connection. */
bool gb_upgrade(gb_client *client, const char *target, const char *protocol, gb_upgraded **upgraded,
                gb_error *err);

gb_link *gb_upgraded_link(gb_upgraded *upgraded);

/* Waits until all that the link has flushed is with the server, or `stop` is readable. */
void gb_upgraded_drain(gb_upgraded *upgraded, int stop);

/* Closes it at once. */
void gb_upgraded_free(gb_upgraded *upgraded);
GB_DEFINE_AUTO(gb_upgraded)

typedef struct gb_upgrade_head {
    size_t size; /* 0 if it is not whole yet */
    long status;
    size_t body_size;
    char retry_after[64]; /* or empty */
} gb_upgrade_head;

/* Reads the head at the start of a reply. False if it is not HTTP, or too long. */
bool gb_upgrade_read_head(const char *data, size_t size, gb_upgrade_head *head);

#endif
