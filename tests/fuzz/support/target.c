#include "fuzz/support/target.h"

#include <ftw.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#define DESCRIPTORS_COUNTED 256

void broken(const char *invariant, const char *file, int line)
{
    fprintf(stderr, "%s:%d: broken: %s\n", file, line, invariant);
    abort();
}

bool same_bytes(const gb_buffer *one, const gb_buffer *other)
{
    return one->length == other->length &&
           (one->length == 0 || memcmp(one->data, other->data, one->length) == 0);
}

bool is_one_line(const char *text)
{
    while ((unsigned char)*text >= ' ' && *text != '\x7f')
        text++;
    return !*text;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

void remove_tree(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static void remove_scratch(void)
{
    remove_tree(scratch_directory());
}

/* In memory, since a database that waits for the disk would set the pace. */
const char *scratch_directory(void)
{
    static char name[] = "/dev/shm/glovebox-fuzz-XXXXXX";
    static const char *made;
    if (!made) {
        made = mkdtemp(name);
        REQUIRE(made && atexit(remove_scratch) == 0);
    }
    return made;
}

int count_descriptors(void)
{
    struct pollfd watches[DESCRIPTORS_COUNTED];
    for (int fd = 0; fd < DESCRIPTORS_COUNTED; fd++)
        watches[fd] = (struct pollfd){.fd = fd};
    poll(watches, DESCRIPTORS_COUNTED, 0);
    int count = 0;
    for (int fd = 0; fd < DESCRIPTORS_COUNTED; fd++)
        count += watches[fd].revents != POLLNVAL;
    return count;
}

gb_screening run_screen(gb_screen screen, const void *data, size_t size, size_t step,
                        gb_buffer *passed)
{
    GB_AUTO_BUFFER held = {0};
    gb_screening word = screen.inspect(screen.context, &held, passed);
    size_t done = 0;
    while (word == GB_SCREEN_MORE && done < size) {
        size_t piece = GB_MIN(step, size - done);
        gb_buffer_append(&held, (const char *)data + done, piece);
        done += piece;
        word = screen.inspect(screen.context, &held, passed);
    }
    if (word == GB_SCREEN_OPAQUE) {
        gb_buffer_append(passed, held.data, held.length);
        gb_buffer_append(passed, (const char *)data + done, size - done);
    }
    return word;
}
