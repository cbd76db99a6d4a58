#include "guest/relocate.h"

#include "base/error.h"
#include "base/fd.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#define MARK "GLOVEBOX_RELOCATED"

bool gb_guest_relocate(char **argv, gb_error *err)
{
    if (getenv(MARK)) {
        prctl(PR_SET_NAME, "glovebox-guest");
        return true;
    }
    GB_AUTO_CLOSE int original = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    GB_AUTO_CLOSE int copy = memfd_create("glovebox-guest", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    ssize_t copied;
    while ((copied = sendfile(copy, original, NULL, 1 << 30)) > 0)
        continue;
    if (copied == 0 && fcntl(copy, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) == 0)
        fexecve(copy, argv, (char *[]){(char[]){MARK "=1"}, NULL});
    return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot copy the guest into the sandbox");
}
