#include "execd/identity.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "images/catalog.h"
#include "wire/monitor.h"

#include <errno.h>
#include <fcntl.h>

/* An empty file. A lock on byte n claims id n, and the kernel drops it when its holder dies. */
#define CLAIMS "/run/glovebox-ids"
#define BLOCK 16

/* Claims `size` ids among the `count` from `lowest` on. Returns the first, or 0 with errno. */
static uid_t claim_block(int claim, uint64_t lowest, uint32_t count, uint32_t size)
{
    uint32_t start; /* Random, so that ids just given back are seldom the next to be used. */
    gb_random(&start, sizeof start);
    for (uint32_t i = 0; i < count / size; i++) {
        uid_t first = (uid_t)lowest + (start + i) % (count / size) * size;
        struct flock range = {.l_type = F_WRLCK, .l_start = first, .l_len = size};
        if (fcntl(claim, F_OFD_SETLK, &range) == 0)
            return first;
        if (errno != EAGAIN)
            break;
    }
    return 0;
}

bool gb_identity_claim(const gb_sandbox_config *config, bool root, gb_identity *identity,
                       gb_error *err)
{
    GB_AUTO_CLOSE int claim = open(CLAIMS, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    uid_t own = claim < 0 ? 0 : claim_block(claim, config->first_host_id, GB_HOST_ID_COUNT, BLOCK);
    uid_t inside = own && root ? claim_block(claim, config->first_root_host_id,
                                             GB_ROOT_HOST_ID_COUNT, GB_GUEST_ID_COUNT)
                               : own;
    if (!inside)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot claim user ids for a sandbox");
    *identity = (gb_identity){.claim = gb_take_fd(&claim),
                              .runtime = inside,
                              .user = root ? inside : own + 1,
                              .keeper = own + 2,
                              .proxy = own + 3,
                              .anchor = own + 4,
                              .root = root};
    return true;
}

static char *map_with_user(uid_t zero, uid_t user)
{
    return gb_format("0 %u 1\n%d %u 1\n", zero, GB_SANDBOX_UID, user);
}

char *gb_identity_guest_map(const gb_identity *identity)
{
    return identity->root ? gb_format("0 %u %d\n", identity->runtime, GB_GUEST_ID_COUNT)
                          : map_with_user(identity->runtime, identity->user);
}

char *gb_identity_keeper_map(const gb_identity *identity)
{
    return identity->root
               ? gb_format("0 %u 1\n%d %u %d\n", identity->keeper, GB_KEEPER_FIRST_GUEST_ID,
                           identity->runtime, GB_GUEST_ID_COUNT)
               : map_with_user(identity->keeper, identity->user);
}

char *gb_identity_volume_map(const gb_identity *identity)
{
    return gb_format("0 %u %d\n%d 0 1\n", identity->runtime, GB_GUEST_ID_COUNT, GB_GUEST_ID_COUNT);
}
