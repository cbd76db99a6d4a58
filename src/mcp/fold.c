#include "mcp/fold.h"

#include "mcp/messages.h"

#include <string.h>

#define DEPTH_MAX 8      /* deeper directories are counted with their ancestor */
#define HIDDEN_RANK 4096 /* more than any path's depth */
#define COUNT_WEIGHT 64  /* of one count, less its directory's name */

typedef struct ranked {
    size_t index, rank;
} ranked;

static const char *path_of(const json_t *listing, size_t index)
{
    const char *path = gb_json_string(json_object_get(json_array_get(listing, index), "path"));
    return path ? path : "";
}

static size_t rank_of(const char *path)
{
    size_t rank = *path == '.' || strstr(path, "/.") ? HIDDEN_RANK : 0;
    for (; *path; path++)
        rank += *path == '/';
    return rank;
}

static int by_rank(const void *first, const void *second)
{
    const ranked *a = first, *b = second;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

/* Marks the entries to show, for free(). */
static bool *choose(const json_t *listing, size_t room)
{
    size_t count = json_array_size(listing);
    GB_AUTO_FREE ranked *order = gb_resize(NULL, count, sizeof *order);
    for (size_t i = 0; i < count; i++)
        order[i] = (ranked){i, rank_of(path_of(listing, i))};
    qsort(order, count, sizeof *order, by_rank);
    bool *shown = gb_alloc(count * sizeof *shown);
    for (size_t i = 0; i < count; i++) {
        size_t weight = gb_mcp_weight(json_array_get(listing, order[i].index)) + 2;
        if (weight > room)
            break;
        room -= weight;
        shown[order[i].index] = true;
    }
    return shown;
}

/* The path's directory, cut to `depth` components. For free(). */
static char *directory_of(const char *path, size_t depth)
{
    const char *end = path;
    for (const char *slash; depth > 0 && *end && (slash = strchr(end + 1, '/')); depth--)
        end = slash;
    return end == path ? gb_copy_string(".") : gb_copy_bytes(path, (size_t)(end - path));
}

/* NULL if there are too many directories at this depth. At depth 0 there is only one. */
static json_t *count_rest(const json_t *listing, const bool *shown, size_t depth, size_t room)
{
    json_auto_t *counts = json_array();
    json_auto_t *by_name = json_object();
    size_t weight = 0;
    for (size_t i = 0; i < json_array_size(listing); i++) {
        if (shown[i])
            continue;
        GB_AUTO_FREE char *directory = directory_of(path_of(listing, i), depth);
        json_t *count = json_object_get(by_name, directory);
        if (!count) {
            json_t *name = json_string(directory);
            weight += gb_mcp_weight(name) + COUNT_WEIGHT;
            count = json_integer(0);
            json_object_set_new(by_name, directory, count);
            json_array_append_new(counts,
                                  json_pack("{s:o, s:O}", "directory", name, "count", count));
        }
        if (weight > room && depth > 0)
            return NULL;
        json_integer_set(count, json_integer_value(count) + 1);
    }
    return GB_TAKE(counts);
}

void gb_fold_listing(json_t *result, const char *name, const char *flag, json_t *listing,
                     size_t room)
{
    if (json_array_size(listing) == 0 || gb_mcp_weight(listing) <= room) {
        json_object_set(result, name, listing);
        return;
    }
    GB_AUTO_FREE bool *shown = choose(listing, room - room / 3);
    json_t *kept = json_array(), *folded = NULL;
    for (size_t i = 0; i < json_array_size(listing); i++)
        if (shown[i])
            json_array_append(kept, json_array_get(listing, i));
    for (size_t depth = DEPTH_MAX; !folded; depth--)
        folded = count_rest(listing, shown, depth, room / 3);
    json_object_set_new(result, "folded", folded);
    json_object_set_new(result, flag, json_true());
    json_object_set_new(result, name, kept);
}

json_t *gb_folded_schema(void)
{
    // clang-format off
    return json_pack("{s:s, s:s, s:{s:s, s:{s:{s:s}, s:{s:s}}}}",
        "type", "array",
        "description", "How many more entries are under each directory, if not all fit.",
        "items", "type", "object",
                 "properties", "directory", "type", "string", "count", "type", "integer");
    // clang-format on
}
