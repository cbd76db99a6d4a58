/* A point in time, as a person writes one in a query. */
#ifndef GB_WORKER_COMMON_TIMES_H
#define GB_WORKER_COMMON_TIMES_H

#include <stdbool.h>
#include <stdint.h>

#define GB_DAY_MS (24 * 3600 * INT64_C(1000))

/* RFC 3339, or as much of it as a date, in UTC unless it says otherwise; or an age in s, m, h or d
 * before `now_ms`. Times are milliseconds since the Unix epoch. */
bool gb_time_parse(const char *text, int64_t now_ms, int64_t *wall_ms);

#endif
