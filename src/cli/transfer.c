#include "cli/transfer.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define QUIET_MS 2000 /* a transfer shorter than this shows no progress */
#define TERMINAL_STEP_MS 250
#define LOG_STEP_MS 10000
#define MIB (1024.0 * 1024.0)

gb_transfer gb_transfer_start(int fd, uint64_t total, bool quiet)
{
    return (gb_transfer){fd, gb_digest_new(), .total = total,
                         .report_at_ms = quiet ? GB_NEVER : gb_now_ms() + QUIET_MS};
}

static void advance(gb_transfer *moving, const void *data, size_t size)
{
    gb_digest_update(moving->digest, data, size);
    moving->done += size;
    if (gb_now_ms() < moving->report_at_ms)
        return;
    moving->mid_line = isatty(STDERR_FILENO);
    moving->report_at_ms = gb_now_ms() + (moving->mid_line ? TERMINAL_STEP_MS : LOG_STEP_MS);
    fprintf(stderr, "%.1f MiB", (double)moving->done / MIB);
    if (moving->total)
        fprintf(stderr, " of %.1f MiB", (double)moving->total / MIB);
    fputc(moving->mid_line ? '\r' : '\n', stderr);
}

void gb_transfer_end(gb_transfer *moving)
{
    if (moving->mid_line)
        fputs("\033[K", stderr);
    gb_digest_free(moving->digest);
}

bool gb_transfer_verify(gb_transfer *moved, const char *expected, gb_error *err)
{
    char sha256[GB_SHA256_SIZE];
    gb_digest_finish(moved->digest, sha256);
    return strcmp(sha256, expected) == 0 ||
           GB_FAIL(err, GB_ARTIFACT_INTEGRITY,
                   "the bytes changed on the way and do not match the artifact's SHA-256: "
                   "try again");
}

bool gb_transfer_produce(void *context, void *data, size_t capacity, size_t *size, gb_error *err)
{
    gb_transfer *moving = context;
    ssize_t got = read(moving->fd, data, capacity);
    if (got < 0)
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot read the file");
    *size = (size_t)got;
    advance(moving, data, *size);
    if (moving->total && (moving->done > moving->total || (!got && moving->done < moving->total)))
        return GB_FAIL(err, GB_ARTIFACT_INTEGRITY, "the file changed while it was sent: try again");
    return true;
}

bool gb_transfer_consume(void *context, const void *data, size_t size, gb_error *err)
{
    gb_transfer *moving = context;
    advance(moving, data, size);
    return gb_write_all(moving->fd, data, size) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write the artifact");
}
