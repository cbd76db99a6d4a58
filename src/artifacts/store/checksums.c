#include "artifacts/store/checksums.h"

#include "base/buffer.h"
#include "base/digest.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#define BATCHES 8
#define BATCH_SIZE ((size_t)256 << 10)

typedef struct batch {
    size_t size; /* less than BATCH_SIZE only in the last */
    char data[BATCH_SIZE];
} batch;

struct gb_checksums {
    gb_digest *whole; /* the thread's, while there is one */
    gb_digest *block;
    gb_buffer blocks;
    uint64_t hashed;

    batch *ring; /* NULL while there is no thread */
    size_t filling;
    sem_t full, empty;
    pthread_t thread;
};

gb_checksums *gb_checksums_new(void)
{
    gb_checksums *checksums = gb_alloc(sizeof *checksums);
    checksums->whole = gb_digest_new();
    checksums->block = gb_digest_new();
    return checksums;
}

static void end_block(gb_checksums *self)
{
    char hex[GB_SHA256_SIZE];
    gb_digest_finish(self->block, hex);
    gb_buffer_append(&self->blocks, hex, GB_BLOCK_DIGEST_LENGTH);
}

static void hash_blocks(gb_checksums *self, const char *data, size_t size)
{
    while (size > 0) {
        size_t room = GB_ARTIFACT_BLOCK_SIZE - self->hashed % GB_ARTIFACT_BLOCK_SIZE;
        size_t part = GB_MIN(size, room);
        gb_digest_update(self->block, data, part);
        if (part == room)
            end_block(self);
        self->hashed += part;
        data += part;
        size -= part;
    }
}

static void *hash_batches(void *argument)
{
    gb_checksums *self = argument;
    for (size_t at = 0, size = BATCH_SIZE; size == BATCH_SIZE; at = (at + 1) % BATCHES) {
        TEMP_FAILURE_RETRY(sem_wait(&self->full));
        size = self->ring[at].size;
        gb_digest_update(self->whole, self->ring[at].data, size);
        self->ring[at].size = 0;
        sem_post(&self->empty);
    }
    return NULL;
}

/* If no thread can be had, the caller's goes on hashing. */
static void start_thread(gb_checksums *self)
{
    self->ring = gb_alloc(BATCHES * sizeof *self->ring);
    sem_init(&self->full, false, 0);
    sem_init(&self->empty, false, BATCHES - 1);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&self->thread, NULL, hash_batches, self) != 0)
        free(GB_TAKE(self->ring));
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void stop_thread(gb_checksums *self)
{
    if (!self->ring)
        return;
    sem_post(&self->full);
    pthread_join(self->thread, NULL);
    free(GB_TAKE(self->ring));
}

static void hand_over(gb_checksums *self, const char *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        batch *next = &self->ring[self->filling];
        size_t part = GB_MIN(size - done, BATCH_SIZE - next->size);
        memcpy(next->data + next->size, data + done, part);
        next->size += part;
        done += part;
        if (next->size == BATCH_SIZE) {
            sem_post(&self->full);
            self->filling = (self->filling + 1) % BATCHES;
            TEMP_FAILURE_RETRY(sem_wait(&self->empty));
        }
    }
}

void gb_checksums_add(gb_checksums *checksums, const char *data, size_t size)
{
    if (!checksums->ring && checksums->hashed >= GB_ARTIFACT_BLOCK_SIZE)
        start_thread(checksums);
    if (checksums->ring)
        hand_over(checksums, data, size);
    else
        gb_digest_update(checksums->whole, data, size);
    hash_blocks(checksums, data, size);
}

void gb_checksums_finish(gb_checksums *checksums, char whole[GB_SHA256_SIZE])
{
    stop_thread(checksums);
    if (checksums->hashed % GB_ARTIFACT_BLOCK_SIZE)
        end_block(checksums);
    gb_digest_finish(checksums->whole, whole);
}

const char *gb_checksums_blocks(const gb_checksums *checksums)
{
    return checksums->blocks.data ? checksums->blocks.data : "";
}

void gb_checksums_free(gb_checksums *checksums)
{
    if (!checksums)
        return;
    stop_thread(checksums);
    gb_digest_free(checksums->whole);
    gb_digest_free(checksums->block);
    gb_buffer_release(&checksums->blocks);
    free(checksums);
}
