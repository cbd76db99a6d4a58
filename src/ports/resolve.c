#include "ports/resolve.h"

#include "base/text.h"
#include "ports/rules.h"

#include <limits.h>
#include <string.h>

#define HOPS_MAX 40
#define LOOKUPS_MAX 4096

typedef struct walk {
    const char *asked;
    char done[GB_PATH_SIZE]; /* holds no link */
    size_t length;
    char *rest; /* what is left to walk, from `next` on */
    const char *next;
    int hops, lookups;
} walk;

static void walk_release(walk *w)
{
    free(w->rest);
}

static bool leads_outside(const walk *w, gb_error *err)
{
    return GB_FAIL_PATH(err, GB_WORKSPACE_ESCAPE, w->asked,
                        "goes through a link that leads out of the workspace: copy the file in");
}

static void step_up(walk *w)
{
    const char *slash = memrchr(w->done, '/', w->length);
    w->length = slash ? (size_t)(slash - w->done) : 0;
    w->done[w->length] = '\0';
}

static bool step_down(walk *w, const char *name, size_t size, gb_error *err)
{
    size_t start = w->length ? w->length + 1 : 0;
    if (size > NAME_MAX || start + size > GB_RELATIVE_MAX)
        return GB_FAIL_PATH(err, GB_WORKSPACE_ESCAPE, w->asked,
                            "is too long once its links are followed");
    w->done[w->length] = '/';
    memcpy(w->done + start, name, size);
    w->length = start + size;
    w->done[w->length] = '\0';
    return true;
}

/* Puts a link's target in the place of the component just walked. */
static bool follow(walk *w, const char *target, gb_error *err)
{
    step_up(w);
    if (target[0] == '/') {
        if (strcmp(target, GB_WORKSPACE_ROOT) != 0 &&
            !gb_starts_with(target, GB_WORKSPACE_ROOT "/"))
            return leads_outside(w, err);
        target += strlen(GB_WORKSPACE_ROOT);
        w->length = 0;
        w->done[0] = '\0';
    }
    char *rest = gb_format("%s/%s", target, w->next);
    free(w->rest);
    w->next = w->rest = rest;
    w->hops++;
    return true;
}

static bool step(walk *w, const gb_links *links, bool follow_last, gb_error *err)
{
    const char *name = w->next;
    size_t size = strcspn(name, "/");
    w->next += size + strspn(name + size, "/");
    if (size == 0 || (size == 1 && name[0] == '.'))
        return true;
    if (size == 2 && memcmp(name, "..", 2) == 0) {
        if (w->length == 0)
            return leads_outside(w, err);
        step_up(w);
        return true;
    }
    if (!step_down(w, name, size, err))
        return false;
    if (!*w->next && !follow_last)
        return true;
    char target[GB_PATH_SIZE];
    w->lookups++;
    return links->read(links->context, w->done, target, err) &&
           (!*target || follow(w, target, err));
}

bool gb_resolve(const gb_links *links, const char *path, bool follow_last,
                char resolved[GB_PATH_SIZE], gb_error *err)
{
    GB_CLEANUP(walk_release) walk w = {.asked = path, .next = path};
    while (*w.next) {
        if (!step(&w, links, follow_last, err))
            return false;
        if (w.hops > HOPS_MAX || w.lookups > LOOKUPS_MAX)
            return GB_FAIL_PATH(err, GB_WORKSPACE_ESCAPE, path,
                                "goes through too many links, or a loop of them");
    }
    memcpy(resolved, w.done, w.length + 1);
    return true;
}
