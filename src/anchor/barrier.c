#include "anchor/barrier.h"

#include "base/fd.h"

#include <fcntl.h>
#include <linux/membarrier.h>
#include <seccomp.h>
#include <unistd.h>

#define GVISOR_STDIN 256

void gb_skip_barrier_registration(void)
{
    /* The runtime's own filters come on top of this one, and decide all else. */
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    if (seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ALLOW) == 0 &&
        seccomp_attr_set(filter, SCMP_FLTATR_CTL_NNP, 0) == 0 &&
        seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(membarrier), 1,
                         SCMP_A0(SCMP_CMP_EQ, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)) == 0)
        seccomp_load(filter);
    seccomp_release(filter);
}

void gb_widen_descriptor_table(void)
{
    GB_AUTO_CLOSE int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    dup2(nothing, GVISOR_STDIN);
}
