/* Puts new files under the directory of --out or cp, through a broker. It trusts neither the names
 * nor the links that are already there. Under sudo, what is made belongs to the invoking user. */
#ifndef GB_CLI_OUT_DIRECTORY_H
#define GB_CLI_OUT_DIRECTORY_H

#include "base/memory.h"

#include <glovebox/workspace.h>

typedef struct gb_outputs gb_outputs;

typedef enum gb_out_step {
    GB_OUT_CREATE,     /* an empty file under a temporary name, to replace `path` later */
    GB_OUT_CREATE_NEW, /* likewise, for GB_OUT_ADD */
    GB_OUT_REPLACE,    /* renames it to `path` */
    GB_OUT_ADD,        /* gives it a free name like `path`, and puts that in `path` */
    GB_OUT_DISCARD,    /* removes the temporary name */

    /* The rest are only for trees. */
    GB_OUT_DIRECTORY,     /* makes `path` with `mode`, unless it is a directory already */
    GB_OUT_CREATE_COPY,   /* GB_OUT_CREATE, with `mode` */
    GB_OUT_PLACE_COPY,    /* dates it, and renames it to `path` */
    GB_OUT_SYMBOLIC_LINK, /* replaces `path` by a link to `target` */
    GB_OUT_HARD_LINK,     /* likewise, where `target` is the path of a copy that was placed */
} gb_out_step;

/* One file on its way in. Each of its steps takes the same struct. */
typedef struct gb_out_file {
    gb_out_step step;
    char path[GB_PATH_SIZE];
    char id[GB_ID_SIZE];         /* in the temporary name */
    int executable;              /* for GB_OUT_REPLACE */
    int64_t size;                /* for GB_OUT_ADD, which makes no second copy of a file */
    char sha256[GB_SHA256_SIZE]; /* likewise */
    mode_t mode;                 /* less the umask, and any set-id or sticky bit */
    int64_t modified;
    char target[GB_PATH_SIZE];
} gb_out_file;

/* Makes the directory if it is missing. Call it before the client gives up root. */
bool gb_outputs_open(const char *directory, gb_outputs **outputs, gb_error *err);

/* For a tree in a directory that exists. Unless `top` is "", it is the only name that may be
 * touched there. Call it before the client gives up root. */
bool gb_outputs_open_tree(const char *directory, const char *top, gb_outputs **outputs,
                          gb_error *err);

/* `file` gets the new file, open for writing, and is NULL for the steps that create none. */
bool gb_outputs_step(const gb_outputs *outputs, gb_out_step step, gb_out_file *output, int *file,
                     gb_error *err);

void gb_outputs_free(gb_outputs *outputs);
GB_DEFINE_AUTO(gb_outputs)

#endif
