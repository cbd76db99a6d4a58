/* A seeded generator, so that a failure of a property test can be replayed. */
#ifndef GB_TESTS_SUPPORT_RANDOM_H
#define GB_TESTS_SUPPORT_RANDOM_H

#include "base/memory.h"

#include <stdint.h>

#define RANDOM_OF(state, array) ((array)[random_below(state, GB_COUNT(array))])

static inline size_t random_below(uint64_t *state, size_t bound)
{
    *state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (*state >> 33) % bound;
}

#endif
