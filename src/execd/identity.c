#include "execd/identity.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "images/catalog.h"

#include <errno.h>
#include <fcntl.h>

/* An empty file. A lock on byte n claims id n, and the kernel drops it when its holder dies. */
#define CLAIMS "/run/glovebox-ids"
#define BLOCK 16
#define BLOCKS 65536

bool gb_identity_claim(uint64_t first_host_id, gb_identity *identity, gb_error *err)
{
    GB_AUTO_CLOSE int claim = open(CLAIMS, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    uint32_t start; /* Random, so that ids just given back are seldom the next to be used. */
    gb_random(&start, sizeof start);
    for (uint32_t i = 0; claim >= 0 && i < BLOCKS; i++) {
        uid_t first = (uid_t)first_host_id + (start + i) % BLOCKS * BLOCK;
        struct flock range = {.l_type = F_WRLCK, .l_start = first, .l_len = BLOCK};
        if (fcntl(claim, F_OFD_SETLK, &range) == 0) {
            *identity = (gb_identity){gb_take_fd(&claim), first,     first + 1,
                                      first + 2,          first + 3, first + 4};
            return true;
        }
        if (errno != EAGAIN)
            break;
    }
    return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot claim user ids for a sandbox");
}

char *gb_identity_map(uid_t root, uid_t user)
{
    return gb_format("0 %u 1\n%d %u 1\n", root, GB_SANDBOX_UID, user);
}
