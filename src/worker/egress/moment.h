/* A point in time, as a person writes one in a query. */
#ifndef GB_WORKER_EGRESS_MOMENT_H
#define GB_WORKER_EGRESS_MOMENT_H

#include <stdbool.h>
#include <stdint.h>

/* RFC 3339, or as much of it as a date, in UTC unless it says otherwise; or an age in s, m, h or d
 * before `now_ms`. Times are milliseconds since the Unix epoch. */
bool gb_moment_parse(const char *text, int64_t now_ms, int64_t *wall_ms);

#endif
