#include "worker/common/parallel.h"

#include "base/memory.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct job {
    size_t count;
    void (*act)(void *context, size_t index);
    void *context;
    atomic_size_t next;
} job;

static void *work(void *context)
{
    job *shared = context;
    for (size_t index; (index = shared->next++) < shared->count;)
        shared->act(shared->context, index);
    return NULL;
}

void gb_in_parallel(size_t count, size_t threads, void (*act)(void *context, size_t index),
                    void *context)
{
    job shared = {count, act, context, 0};
    GB_AUTO_FREE pthread_t *others = gb_resize(NULL, threads + 1, sizeof *others);
    size_t started = 0;
    while (started + 1 < GB_MIN(count, threads) &&
           pthread_create(&others[started], NULL, work, &shared) == 0)
        started++;
    work(&shared);
    while (started > 0)
        pthread_join(others[--started], NULL);
}
