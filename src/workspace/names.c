#include "workspace/names.h"

#include "ports/resolve.h"

#include <search.h>
#include <string.h>

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int by_number(const void *a, const void *b)
{
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

gb_name *gb_name_find(gb_name *parent, const char *text)
{
    gb_name **found = tfind(&text, &parent->children, by_text);
    return found ? *found : NULL;
}

gb_name *gb_name_add(gb_names *names, gb_name *parent, const char *text)
{
    gb_name *name = gb_name_find(parent, text);
    size_t size = strlen(text) + 1;
    size_t length = parent->parent ? parent->length + size : size - 1;
    if (name || length > GB_RELATIVE_MAX || names->count >= names->count_max)
        return name;
    name = gb_alloc(sizeof *name + size);
    name->text = memcpy(name + 1, text, size);
    name->parent = parent;
    name->length = (uint16_t)length;
    name->hidden = parent->parent && (parent->hidden || parent->text[0] == '.');
    if (!tsearch(name, &parent->children, by_text))
        abort();
    names->count++;
    return name;
}

void gb_name_prune(gb_names *names, gb_name *name)
{
    if (!name->parent || name->inode || name->children || name->mark ||
        gb_content_exists(&name->reported))
        return;
    tdelete(name, &name->parent->children, by_text);
    names->count--;
    free(name);
}

char *gb_name_path(const gb_name *name, char path[GB_PATH_SIZE])
{
    path[name->length] = '\0';
    for (; name->parent; name = name->parent) {
        size_t start = name->parent->parent ? name->parent->length + 1U : 0;
        memcpy(path + start, name->text, name->length - start);
        if (start)
            path[start - 1] = '/';
    }
    return path;
}

/* Returns the parent if the name is new in its list. */
static gb_name *mark_one(gb_name *name, gb_mark mark)
{
    bool listed = name->mark != GB_UNMARKED;
    name->mark = GB_MAX(name->mark, mark);
    if (listed || !name->parent)
        return NULL;
    name->next_marked = name->parent->marked;
    name->parent->marked = name;
    return name->parent;
}

void gb_name_mark(gb_name *name, gb_mark mark)
{
    for (name = mark_one(name, mark); name;)
        name = mark_one(name, GB_MARK_BELOW);
}

static void mark_child(const void *node, VISIT visit, int depth)
{
    (void)depth;
    if (visit == postorder || visit == leaf)
        mark_one(*(gb_name *const *)node, GB_MARK_TREE);
}

void gb_name_mark_children(gb_name *name)
{
    twalk(name->children, mark_child);
}

static void note_if_orphaned(gb_names *names, gb_inode *inode)
{
    if (inode->orphaned || !LIST_EMPTY(&inode->names))
        return;
    inode->orphaned = true;
    inode->next_orphan = names->orphans;
    names->orphans = inode;
}

void gb_name_bind(gb_names *names, gb_name *name, gb_inode *inode)
{
    if (name->inode == inode)
        return;
    if (name->inode) {
        LIST_REMOVE(name, links);
        note_if_orphaned(names, name->inode);
    }
    name->inode = inode;
    if (inode)
        LIST_INSERT_HEAD(&inode->names, name, links);
}

gb_inode *gb_inode_find(gb_names *names, uint32_t number)
{
    gb_inode **found = tfind(&number, &names->inodes, by_number);
    return found ? *found : NULL;
}

gb_inode *gb_inode_add(gb_names *names, uint32_t number)
{
    gb_inode *inode = gb_inode_find(names, number);
    if (inode)
        return inode;
    inode = gb_alloc(sizeof *inode);
    inode->number = number;
    if (!tsearch(inode, &names->inodes, by_number))
        abort();
    note_if_orphaned(names, inode);
    return inode;
}

void gb_inode_doubt(gb_inode *inode, gb_doubt doubt)
{
    /* The names of an inode in doubt stay marked, so a stream of events costs one walk. */
    if (inode->doubt == GB_CERTAIN)
        for (gb_name *name = LIST_FIRST(&inode->names); name; name = LIST_NEXT(name, links))
            gb_name_mark(name, GB_MARK_NAME);
    inode->doubt = GB_MAX(inode->doubt, doubt);
}

void gb_names_drop_orphans(gb_names *names)
{
    for (gb_inode *inode; (inode = names->orphans);) {
        names->orphans = inode->next_orphan;
        inode->orphaned = false;
        if (LIST_EMPTY(&inode->names)) {
            tdelete(inode, &names->inodes, by_number);
            free(inode);
        }
    }
}

void gb_names_release(gb_names *names)
{
    /* Leaves first and without recursion, since the tree may be 2000 deep. */
    for (gb_name *name = &names->root; name->children || name->parent;) {
        if (name->children) {
            name = *(gb_name **)name->children;
            continue;
        }
        gb_name *parent = name->parent;
        tdelete(name, &parent->children, by_text);
        free(name);
        name = parent;
    }
    tdestroy(names->inodes, free);
}
