/* Boots the sandboxes of the pool (pool.h), and ends those that no run will want. */
#ifndef GB_EXECD_REFILL_H
#define GB_EXECD_REFILL_H

/* The pool's thread, which runs until the fleet, its argument, stops. It takes the mutex itself. */
void *gb_refill_pool(void *argument);

#endif
