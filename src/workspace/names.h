/* The tracker's picture of a volume: a tree of names, and a table from inode number to the names
 * that had it. It does no I/O. Lookups use balanced trees, which no choice of names can slow. */
#ifndef GB_WORKSPACE_NAMES_H
#define GB_WORKSPACE_NAMES_H

#include "base/buffer.h"

#include <glovebox/workspace.h>
#include <sys/queue.h>
#include <time.h>

/* The bytes of a regular file. All zero stands for no such file. */
typedef struct gb_content {
    uint64_t size;
    uint32_t unhashed; /* for a file with no digest: the round in which it last changed */
    char sha256[GB_SHA256_SIZE];
} gb_content;

/* How far an inode's content is in doubt. */
typedef enum gb_doubt {
    GB_CERTAIN,
    GB_OPENED,   /* perhaps for writing, and writes through a mapping raise no event */
    GB_WRITABLE, /* it has been open for writing, or its digest was put off */
    GB_WRITTEN,
} gb_doubt;

typedef struct gb_inode {
    uint32_t number;
    uint32_t round;  /* in which it was last opened and checked */
    uint32_t losses; /* the tracker's count at that time */
    gb_doubt doubt;
    struct timespec changed_at; /* the ctime of `content` */
    gb_content content;
    bool settled; /* that ctime was old by then, so any later write has moved it */
    bool guarded; /* the same, to the tick, and even for a mapping that was live by then */
    bool put_off; /* it has no digest yet, but could have */
    bool orphaned;
    struct gb_inode *next_orphan;
    LIST_HEAD(, gb_name) names;
} gb_inode;

/* What must be looked at in the next round. Each includes those before it. */
typedef enum gb_mark {
    GB_UNMARKED,
    GB_MARK_BELOW, /* some name under this one */
    GB_MARK_NAME,
    GB_MARK_TREE, /* every name under this one, known or not */
} gb_mark;

typedef struct gb_name {
    const char *text; /* stored behind the struct */
    struct gb_name *parent;
    void *children;
    struct gb_name *marked, *next_marked; /* the list of marked children */
    gb_inode *inode;                      /* NULL unless a regular file or directory was here */
    LIST_ENTRY(gb_name) links;
    gb_content reported; /* what the caller believes is here */
    gb_mark mark;
    uint16_t length; /* of the whole path */
    bool hidden;     /* under a directory whose name starts with a dot */
    bool recorded;   /* written through the port, and not changed since */
} gb_name;

typedef struct gb_names {
    gb_name root;
    size_t count, count_max;
    void *inodes;
    gb_inode *orphans; /* kept until the round ends, for a renamed file to find its digest */
} gb_names;

gb_name *gb_name_find(gb_name *parent, const char *text);

/* Finds or adds. NULL if the path would be too long, or there are too many names. */
gb_name *gb_name_add(gb_names *names, gb_name *parent, const char *text);

/* Frees the name if nothing is known or expected of it. */
void gb_name_prune(gb_names *names, gb_name *name);

/* Returns `path`. */
char *gb_name_path(const gb_name *name, char path[GB_PATH_SIZE]);

void gb_name_mark(gb_name *name, gb_mark mark);

/* Gives each child GB_MARK_TREE, for a caller that is about to take the list of them. */
void gb_name_mark_children(gb_name *name);

/* `inode` may be NULL. */
void gb_name_bind(gb_names *names, gb_name *name, gb_inode *inode);

gb_inode *gb_inode_find(gb_names *names, uint32_t number);
gb_inode *gb_inode_add(gb_names *names, uint32_t number);

/* Raises the doubt, and marks every name of the inode. */
void gb_inode_doubt(gb_inode *inode, gb_doubt doubt);

void gb_names_drop_orphans(gb_names *names);
void gb_names_release(gb_names *names);

static inline bool gb_content_exists(const gb_content *content)
{
    return content->unhashed || *content->sha256;
}

#endif
