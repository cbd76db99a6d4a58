#include "egress/thread.h"

#include "base/lock.h"
#include "base/memory.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#define STACK_BYTES (512 * 1024)
#define IDLE_MAX 16

typedef struct gb_hand {
    gb_crew *crew;
    void (*run)(void *);
    void *argument;
    sem_t called;
    struct gb_hand *next;
} hand;

static bool rejoin(hand *self)
{
    gb_crew *crew = self->crew;
    GB_LOCKED(&crew->mutex);
    if (crew->idle_count == IDLE_MAX)
        return false;
    self->next = crew->idle;
    crew->idle = self;
    crew->idle_count++;
    return true;
}

static void *work(void *argument)
{
    GB_AUTO_FREE hand *self = argument;
    for (self->run(self->argument); self->crew && rejoin(self); self->run(self->argument))
        TEMP_FAILURE_RETRY(sem_wait(&self->called));
    return NULL;
}

static hand *take_idle(gb_crew *crew)
{
    GB_LOCKED(&crew->mutex);
    hand *idle = crew->idle;
    if (idle) {
        crew->idle = idle->next;
        crew->idle_count--;
    }
    return idle;
}

static bool start_thread(hand *first)
{
    sigset_t all;
    sigfillset(&all);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setsigmask_np(&attributes, &all);
    pthread_t thread;
    bool started = pthread_create(&thread, &attributes, work, first) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

bool gb_start_detached(gb_crew *crew, void (*run)(void *), void *argument)
{
    hand *chosen = crew ? take_idle(crew) : NULL;
    if (chosen) {
        chosen->run = run;
        chosen->argument = argument;
        return sem_post(&chosen->called) == 0;
    }
    chosen = gb_alloc(sizeof *chosen);
    *chosen = (hand){.crew = crew, .run = run, .argument = argument};
    sem_init(&chosen->called, false, 0);
    if (start_thread(chosen))
        return true;
    free(chosen);
    return false;
}
