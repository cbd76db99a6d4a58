/* Packing a sandbox's trees of files into a stream, and unpacking them. Neither follows a symbolic
 * link, and nothing else may change the trees meanwhile. */
#ifndef GB_PACKER_TREES_H
#define GB_PACKER_TREES_H

#include "packer/records.h"

#include <dirent.h>

/* Directories, each -1 if the task has none. */
typedef struct gb_trees {
    int workspace, tmp;
    int root;  /* the merged view, of which only the differences from the next are packed */
    int image; /* to pack */
    int memory;
} gb_trees;

bool gb_pack_trees(const gb_packer_task *task, const gb_trees *trees, int stream, gb_error *err);

/* Fails with GB_EXECUTION_REJECTED if the stream is damaged, or does not suit the task or fit.
 * `why_no_memory` stays NULL unless the task wants memory and does not get it. */
bool gb_unpack_trees(const gb_packer_task *task, const gb_trees *trees, int stream,
                     const char **why_no_memory, gb_error *err);

/* These set errno. The last skips "." and "..", and gives NULL with an errno of 0 at the end. */
int gb_directory_open(int parent, const char *name);
DIR *gb_directory_list(int directory);
const char *gb_directory_next(DIR *listing);

#define GB_AUTO_LISTING GB_CLEANUP(gb_directory_close) DIR
void gb_directory_close(DIR **listing);

#endif
