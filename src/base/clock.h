/* Time in milliseconds. A deadline is a reading of gb_now_ms. */
#ifndef GB_BASE_CLOCK_H
#define GB_BASE_CLOCK_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#define GB_NEVER INT64_MAX
#define GB_TIMESTAMP_SIZE 32

int64_t gb_now_ms(void);  /* monotonic */
int64_t gb_wall_ms(void); /* since the Unix epoch */

/* The time left until `deadline`, as poll() takes it. */
int gb_poll_timeout(int64_t deadline);

/* pthread_cond_wait with a deadline. False once it has passed. */
bool gb_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline);

/* RFC 3339 in UTC, with milliseconds. Returns `text`. */
const char *gb_timestamp(int64_t wall_ms, char text[GB_TIMESTAMP_SIZE]);

#endif
