#include "cli/image_list.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "builder/store.h"
#include "config/config.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define ROW "%-*s %10s %10s %6s  %-10.10s  %-*s  %s\n"

/* One image's use of a file. A flat image that others build on is a layer too, by a hard link. */
typedef struct use {
    ino_t inode;
    uint64_t size;
    size_t image;
} use;

typedef struct row {
    char digest[GB_IMAGE_DIGEST_SIZE], built[GB_TIMESTAMP_SIZE];
    char *source;
    gb_strings names;
    size_t layers;
    uint64_t size, shared;
} row;

static bool add_use(int directory, const char *file, size_t image, gb_buffer *uses,
                    struct stat *status)
{
    if (fstatat(directory, file, status, 0) != 0)
        return false;
    gb_buffer_append(uses, &(use){status->st_ino, (uint64_t)status->st_size, image}, sizeof(use));
    return true;
}

static bool read_row(int directory, const char *file, row *rows, size_t number, gb_buffer *uses)
{
    row *image = &rows[number];
    struct stat status;
    if (!gb_image_file_digest(file, image->digest) ||
        !add_use(directory, file, number, uses, &status))
        return false;
    gb_timestamp(status.st_mtime * 1000, image->built);
    gb_image_index index;
    gb_error unreadable;
    bool readable = gb_image_describe(directory, image->digest, &index, &unreadable);
    image->source = gb_printable(!readable ? "(unreadable)" : *index.source ? index.source : "-");
    image->layers = readable && !index.count;
    for (size_t i = 0; readable && i < index.count; i++) {
        GB_AUTO_FREE char *layer = gb_image_file(index.layers[i].digest, GB_LAYER_SUFFIX);
        add_use(directory, layer, number, uses, &status);
        image->layers += index.layers[i].kind == GB_LAYER_IMAGE;
    }
    return true;
}

static int by_inode(const void *a, const void *b)
{
    ino_t first = ((const use *)a)->inode, second = ((const use *)b)->inode;
    return (first > second) - (first < second);
}

/* Returns the bytes on disk. */
static uint64_t add_up(use *uses, size_t count, row *rows)
{
    uint64_t total = 0;
    if (count)
        qsort(uses, count, sizeof *uses, by_inode);
    for (size_t i = 0; i < count; i++) {
        bool repeats = i > 0 && uses[i - 1].inode == uses[i].inode;
        bool is_shared = repeats || (i + 1 < count && uses[i + 1].inode == uses[i].inode);
        rows[uses[i].image].size += uses[i].size;
        rows[uses[i].image].shared += is_shared ? uses[i].size : 0;
        total += repeats ? 0 : uses[i].size;
    }
    return total;
}

static void add_names(int directory, const gb_strings *entries, row *rows, size_t count)
{
    for (size_t i = 0; i < entries->count; i++) {
        char digest[GB_IMAGE_DIGEST_SIZE];
        gb_error not_a_name;
        if (!gb_image_resolve(directory, entries->items[i], digest, &not_a_name))
            continue;
        for (row *image = rows; image < rows + count; image++)
            if (strcmp(image->digest, digest) == 0)
                gb_strings_add(&image->names, entries->items[i]);
    }
}

static void print_rows(row *rows, size_t count)
{
    int names = 16, sources = (int)strlen("SOURCE");
    for (row *image = rows; image < rows + count; image++) {
        if (!image->names.count)
            gb_strings_add(&image->names, "-");
        for (size_t i = 0; i < image->names.count; i++)
            names = GB_MAX(names, (int)strlen(image->names.items[i]));
        sources = GB_MAX(sources, (int)strlen(image->source));
    }
    printf(ROW, names, "NAME", "SIZE", "SHARED", "LAYERS", "BUILT", sources, "SOURCE", "DIGEST");
    for (const row *image = rows; image < rows + count; image++) {
        GB_AUTO_FREE char *size = gb_format_size(image->size);
        GB_AUTO_FREE char *shared = gb_format_size(image->shared);
        GB_AUTO_FREE char *layers = gb_format("%zu", image->layers);
        for (size_t i = 0; i < image->names.count; i++)
            printf(ROW, names, image->names.items[i], size, image->shared ? shared : "-", layers,
                   image->built, sources, image->source, image->digest);
    }
}

bool gb_image_print_list(int directory, gb_error *err)
{
    GB_AUTO_STRINGS entries = {0};
    if (directory >= 0 && !gb_image_entries(directory, &entries, err))
        return false;
    GB_AUTO_FREE row *rows = gb_alloc((entries.count + 1) * sizeof *rows);
    GB_AUTO_BUFFER uses = {0};
    size_t count = 0;
    for (size_t i = 0; i < entries.count; i++)
        count += read_row(directory, entries.items[i], rows, count, &uses);
    uint64_t on_disk = add_up((use *)(void *)uses.data, uses.length / sizeof(use), rows), apart = 0;
    add_names(directory, &entries, rows, count);
    print_rows(rows, count);
    for (row *image = rows; image < rows + count; image++) {
        apart += image->size;
        free(image->source);
        gb_strings_release(&image->names);
    }
    GB_AUTO_FREE char *taken = gb_format_size(on_disk);
    GB_AUTO_FREE char *saved = gb_format_size(apart - on_disk);
    fflush(stdout);
    if (apart > on_disk)
        fprintf(stderr, "The images take %s on disk. Sharing saves %s.\n", taken, saved);
    return true;
}
