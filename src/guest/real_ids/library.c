/* Preloaded into the image's sudo, to give it the ids that its setuid bit would have. It is linked
 * against nothing, so that it takes these functions from whichever C library the image has. */
#include "guest/real_ids/variable.h"

#include <stdlib.h>
#include <unistd.h>

__attribute__((constructor)) static void take_real_ids(void)
{
    char *rest = getenv(GB_REAL_IDS_VARIABLE);
    if (!rest)
        _exit(1);
    uid_t ids[2] = {0, 0};
    for (uid_t *id = ids; *rest; rest++)
        if (*rest == ':')
            id = &ids[1];
        else
            *id = *id * 10 + (uid_t)(*rest - '0');
    if (setresgid(ids[1], ids[1], ids[1]) != 0 || setresuid(ids[0], 0, 0) != 0)
        _exit(1);
    unsetenv(GB_REAL_IDS_VARIABLE);
    unsetenv("LD_PRELOAD");
}
