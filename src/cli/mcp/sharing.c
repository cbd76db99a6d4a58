#include "cli/mcp/sharing.h"

#include "base/digest.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

/* Each user holds a shared lock on the run's own byte of a file that everybody can open. So nothing
 * is written anywhere, and the kernel forgets a process that is killed. It is not /dev/null,
 * which other programs lock whole when it stands in for a file of theirs. */
#define COMMON_FILE "/dev/full"
#define OFFSET_DIGITS 15

static struct flock byte_of(const char *run_id, short type)
{
    char sha256[GB_SHA256_SIZE];
    gb_sha256(run_id, strlen(run_id), sha256);
    sha256[OFFSET_DIGITS] = '\0';
    return (struct flock){.l_type = type, .l_start = strtoll(sha256, NULL, 16), .l_len = 1};
}

int gb_sharing_join(const char *run_id)
{
    int file = open(COMMON_FILE, O_RDONLY | O_CLOEXEC);
    struct flock lock = byte_of(run_id, F_RDLCK);
    fcntl(file, F_OFD_SETLK, &lock);
    return file;
}

bool gb_sharing_leave(int membership, const char *run_id)
{
    struct flock own = byte_of(run_id, F_UNLCK), others = byte_of(run_id, F_WRLCK);
    return fcntl(membership, F_OFD_SETLK, &own) == 0 &&
           fcntl(membership, F_OFD_GETLK, &others) == 0 && others.l_type != F_UNLCK;
}
