/* A keeper with no executor and an empty volume. Its target must wrap gb_ask_executor,
 * gb_tell_executor and gb_gauge_read. */
#ifndef GB_TESTS_FUZZ_SUPPORT_KEEPER_H
#define GB_TESTS_FUZZ_SUPPORT_KEEPER_H

#include "keeper/keeper.h"

/* The descriptors that it opens the first time stay open. */
gb_keeper *open_keeper(void);

/* Gives it a guest that has booted, and says no more. */
void boot_guest(gb_keeper *keeper);

/* Enough passes for what has been said so far to be answered. */
void run_keeper_briefly(gb_keeper *keeper);

/* Its clients must have hung up. */
void close_keeper(gb_keeper *keeper);

#endif
