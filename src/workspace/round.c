/* One round of change tracking: a walk over the marked names, breadth first. */
#include "base/fd.h"
#include "workspace/beneath.h"
#include "workspace/tracker.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#define VISITS_PER_ABSORB 256 /* each visit queues an event of its own */

typedef struct visit {
    gb_name *name;
    gb_mark mark;
} visit;

typedef struct walk {
    gb_tracker *tracker;
    gb_buffer visits;     /* every name that was marked, in the order in which it was reached */
    gb_buffer changes[2]; /* of gb_file_change: outside dot-directories, and inside */
    size_t limit;
    bool truncated;
} walk;

/* A directory being visited. It is opened only if some name in it needs a look. */
typedef struct folder {
    walk *walk;
    gb_name *name;
    int fd;
    int failure; /* the errno of opening it */
    bool incomplete;
} folder;

static void report(walk *w, gb_name *name, const gb_content *now)
{
    gb_content *before = &name->reported;
    if (now->unhashed == before->unhashed && strcmp(now->sha256, before->sha256) == 0)
        return;
    gb_file_change change = {
        .change = !gb_content_exists(now)      ? GB_DELETED
                  : !gb_content_exists(before) ? GB_CREATED
                                               : GB_MODIFIED,
        .size_bytes = now->size,
    };
    GB_SET_STRING(change.sha256, now->sha256);
    *before = *now;

    char path[GB_PATH_SIZE];
    if (name->recorded)
        gb_record_forget(w->tracker->record, gb_name_path(name, path));
    name->recorded = false;
    gb_buffer *list = &w->changes[name->hidden];
    if (list->length / sizeof change == w->limit) {
        w->truncated = true;
        return;
    }
    change.path = gb_copy_string(gb_name_path(name, path));
    gb_buffer_append(list, &change, sizeof change);
}

/* Sets errno. */
static bool open_folder(folder *f)
{
    char path[GB_PATH_SIZE];
    if (f->fd < 0 && !f->failure) {
        f->fd = gb_open_beneath(f->walk->tracker->root, gb_name_path(f->name, path),
                                O_RDONLY | O_DIRECTORY);
        f->failure = f->fd < 0 ? errno : 0;
    }
    errno = f->failure;
    return f->fd >= 0;
}

/* Leaves a name for the next round. Unless it merely moved, the caller must hear of the gap. */
static void postpone(walk *w, gb_name *name, bool moved)
{
    gb_name_mark(name, GB_MARK_TREE);
    w->truncated |= !moved;
}

static void examine(folder *f, gb_name *name)
{
    gb_tracker *tracker = f->walk->tracker;
    struct stat status = {0};
    if ((!open_folder(f) || fstatat(f->fd, name->text, &status, AT_SYMLINK_NOFOLLOW) != 0) &&
        !gb_is_gone()) {
        postpone(f->walk, name, false);
        return;
    }
    bool tracked = S_ISREG(status.st_mode) || S_ISDIR(status.st_mode);
    gb_inode *inode = tracked ? gb_inode_add(&tracker->names, (uint32_t)status.st_ino) : NULL;
    gb_name_bind(&tracker->names, name, inode);
    if (!S_ISREG(status.st_mode)) {
        if (inode)
            inode->content = (gb_content){0}; /* a file may have had the number */
        report(f->walk, name, &(gb_content){0});
    } else if (gb_tracker_refresh(tracker, f->fd, name, &status)) {
        /* A write through the port may have taken the name while the file was hashed. */
        if (name->inode == inode)
            report(f->walk, name, &inode->content);
        if (inode->doubt)
            gb_name_mark(name, GB_MARK_NAME);
    } else {
        postpone(f->walk, name, gb_is_gone());
    }
}

static bool add_found(void *context, const char *text)
{
    folder *f = context;
    gb_names *names = &f->walk->tracker->names;
    if (gb_name_add(names, f->name, text))
        return true;
    f->incomplete = true;
    return names->count < names->count_max;
}

/* Marks all that the directory holds or held. */
static void mark_everything(folder *f)
{
    bool is_directory = f->name->inode && !gb_content_exists(&f->name->inode->content);
    if (is_directory && (open_folder(f) ? !gb_each_name(f->fd, add_found, f) : !gb_is_gone()))
        f->incomplete = true;
    gb_name_mark_children(f->name);
}

static void enter(walk *w, visit at)
{
    folder f = {.walk = w, .name = at.name, .fd = -1};
    if (at.mark == GB_MARK_TREE)
        mark_everything(&f);
    for (gb_name *next = GB_TAKE(at.name->marked), *name; (name = next);) {
        next = name->next_marked;
        visit child = {name, name->mark};
        name->mark = GB_UNMARKED;
        gb_buffer_append(&w->visits, &child, sizeof child);
        if (child.mark >= GB_MARK_NAME)
            examine(&f, name);
    }
    if (f.incomplete)
        postpone(w, at.name, false);
    gb_close(&f.fd);
}

static void walk_marked(walk *w)
{
    gb_names *names = &w->tracker->names;
    visit root = {&names->root, names->root.mark};
    names->root.mark = GB_UNMARKED;
    gb_buffer_append(&w->visits, &root, sizeof root);
    size_t count = 0;
    while (count < w->visits.length / sizeof(visit)) {
        enter(w, ((visit *)w->visits.data)[count]);
        if (++count % VISITS_PER_ABSORB == 0)
            gb_tracker_absorb(w->tracker);
    }
    while (count > 0)
        gb_name_prune(names, ((visit *)w->visits.data)[--count].name);
    gb_names_drop_orphans(names);
    gb_buffer_release(&w->visits);
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const gb_file_change *)a)->path, ((const gb_file_change *)b)->path);
}

static void hand_over(walk *w, gb_result *result)
{
    gb_buffer_append(&w->changes[0], w->changes[1].data, w->changes[1].length);
    gb_buffer_release(&w->changes[1]);
    size_t count = w->changes[0].length / sizeof(gb_file_change);
    gb_file_change *changes = (void *)gb_buffer_take(&w->changes[0]);
    result->files_changed_truncated |= w->truncated || count > w->limit;
    while (count > w->limit)
        free(changes[--count].path);
    qsort(changes, count, sizeof *changes, by_path);
    result->files_changed = changes;
    result->files_changed_count = count;
}

bool gb_tracker_collect(gb_tracker *tracker, size_t limit, gb_result *result, gb_error *err)
{
    gb_names *names = &tracker->names;
    gb_tracker_absorb(tracker);
    result->files_changed_truncated = tracker->cut_listing_returned;
    tracker->cut_listing_returned = false;
    if (!names->root.mark)
        return true;
    struct stat status;
    if (fstat(tracker->root, &status) != 0 || !gb_tracker_budget(tracker))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot examine the workspace");
    gb_name_bind(names, &names->root, gb_inode_add(names, (uint32_t)status.st_ino));
    tracker->round++;
    tracker->announced = 0;
    walk w = {.tracker = tracker, .limit = limit};
    walk_marked(&w);
    hand_over(&w, result);
    return true;
}
