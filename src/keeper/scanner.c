#include "keeper/scanner.h"

#include "base/clock.h"
#include "workspace/volume.h"

#include <sys/eventfd.h>

#define HURRIED_MS 250

bool gb_scanner_init(gb_scanner *scanner, gb_workspace *volume, size_t limit)
{
    *scanner = (gb_scanner){volume, limit, .done = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    return scanner->done >= 0;
}

static void take_back_all(gb_workspace *volume, gb_buffer *list)
{
    /* The latest first, since each undoes what followed the one before. */
    gb_result **results = (gb_result **)list->data;
    for (size_t i = list->length / sizeof(gb_result *); i-- > 0;) {
        gb_volume_take_back(volume, results[i]);
        gb_result_free(results[i]);
    }
    gb_buffer_release(list);
}

static void *scan(void *argument)
{
    gb_scanner *self = argument;
    take_back_all(self->volume, &self->taking_back);
    self->succeeded = gb_volume_changes(self->volume, self->limit, &self->hash_until, self->result,
                                        &self->failure);
    eventfd_write(self->done, 1);
    return NULL;
}

void gb_scanner_start(gb_scanner *scanner, gb_result *result)
{
    scanner->succeeded = !scanner->returned.length && gb_volume_absorb(scanner->volume);
    if (scanner->succeeded)
        return;
    scanner->result = result;
    scanner->hash_until = GB_NEVER;
    gb_buffer_append(&scanner->taking_back, scanner->returned.data, scanner->returned.length);
    gb_buffer_release(&scanner->returned);
    if (pthread_create(&scanner->thread, NULL, scan, scanner) != 0) {
        scanner->result = NULL;
        scanner->failure = (gb_error){GB_INTERNAL, "cannot start a thread"};
    }
}

void gb_scanner_hurry(gb_scanner *scanner)
{
    if (scanner->hash_until == GB_NEVER)
        scanner->hash_until = gb_now_ms() + HURRIED_MS;
}

void gb_scanner_take_back(gb_scanner *scanner, gb_result *result)
{
    if (result && (result->files_changed_count || result->files_changed_truncated))
        gb_buffer_append(&scanner->returned, &result, sizeof(gb_result *));
    else
        gb_result_free(result);
}

void gb_scanner_watch(gb_scanner *scanner, gb_watches *watches)
{
    scanner->slot = gb_watch(watches, scanner->result ? scanner->done : -1, POLLIN);
}

void gb_scanner_serve(gb_scanner *scanner, const gb_watches *watches)
{
    if (!gb_watched(watches, scanner->slot))
        return;
    pthread_join(scanner->thread, NULL);
    eventfd_read(scanner->done, &(eventfd_t){0});
    scanner->result = NULL;
}
