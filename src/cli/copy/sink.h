/* Where the entries of a tree go: into a directory, or into a tar stream. */
#ifndef GB_CLI_COPY_SINK_H
#define GB_CLI_COPY_SINK_H

#include "cli/out_directory.h"

#include <sys/stat.h>

typedef struct gb_tree_entry {
    const char *path; /* within the tree, whose root is "" */
    mode_t mode;      /* of a file, a directory or a link */
    int64_t size, modified;
    const char *target; /* of a link; for a file, the path of which it is a hard link; or NULL */
} gb_tree_entry;

/* An entry is begun, a file's bytes are written, and it is ended. Every sink has a `top`, which is
 * the name that it gives the tree's root. With "", it takes only the root's contents. */
typedef struct gb_sink {
    bool (*begin)(void *context, const gb_tree_entry *entry, gb_error *err);
    bool (*write)(void *context, const void *data, size_t size, gb_error *err);
    bool (*end)(void *context, gb_error *err);
    bool (*finish)(void *context, gb_error *err); /* after the last entry; may be NULL */
    void (*free)(void *context);                  /* drops an entry that was not ended */
    void *context;
} gb_sink;

/* Their arguments must outlive them. `outputs` was opened for a tree with that top. */
gb_sink gb_directory_sink(const gb_outputs *outputs, const char *top);
gb_sink gb_tar_sink(int fd, const char *top);

bool gb_sink_finish(const gb_sink *sink, gb_error *err);
void gb_sink_release(gb_sink *sink);

/* For free(). */
char *gb_sink_name(const char *top, const char *path);

#endif
