/* An artifact's bytes on their way to or from a file: hashed, and counted on standard error. */
#ifndef GB_CLI_TRANSFER_H
#define GB_CLI_TRANSFER_H

#include "base/digest.h"

#include <glovebox/error.h>

typedef struct gb_transfer {
    int fd;
    gb_digest *digest;
    uint64_t done, total; /* a total of 0 is unknown */
    int64_t report_at_ms;
    bool mid_line;
} gb_transfer;

gb_transfer gb_transfer_start(int fd, uint64_t total, bool quiet);
void gb_transfer_end(gb_transfer *moving);

/* For a gb_request whose context is the transfer. */
bool gb_transfer_produce(void *context, void *data, size_t capacity, size_t *size, gb_error *err);
bool gb_transfer_consume(void *context, const void *data, size_t size, gb_error *err);

/* Once, after the last bytes. `expected` is a SHA-256. */
bool gb_transfer_verify(gb_transfer *moved, const char *expected, gb_error *err);

#endif
