#include "packer/trees.h"

#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

int gb_directory_open(int parent, const char *name)
{
    return openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

DIR *gb_directory_list(int directory)
{
    GB_AUTO_CLOSE int own = gb_directory_open(directory, ".");
    DIR *listing = own < 0 ? NULL : fdopendir(own);
    if (listing)
        gb_take_fd(&own);
    return listing;
}

const char *gb_directory_next(DIR *listing)
{
    const struct dirent *entry;
    do {
        errno = 0;
        entry = readdir(listing);
    } while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0));
    return entry ? entry->d_name : NULL;
}

void gb_directory_close(DIR **listing)
{
    int cause = errno;
    if (*listing)
        closedir(*listing);
    errno = cause;
}
