/* GB_LOCKED(&mutex); holds a mutex until the end of the enclosing block. */
#ifndef GB_BASE_LOCK_H
#define GB_BASE_LOCK_H

#include <pthread.h>

#define GB_LOCKED(mutex)                                                                           \
    __typeof__(mutex) held_ __attribute__((cleanup(gb_unlock_at), unused)) = gb_lock(mutex)

static inline pthread_mutex_t *gb_lock(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void gb_unlock_at(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

#endif
