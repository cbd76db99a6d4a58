/* Amounts, rounded for a person to read. Each result is for free(). */
#ifndef GB_BASE_UNITS_H
#define GB_BASE_UNITS_H

#include <stdint.h>

/* Such as "512 B" or "1.5 MiB". */
char *gb_round_bytes(int64_t bytes);

/* Such as "12 ms", "3.4 s" or "5 min". */
char *gb_round_duration(int64_t ms);

#endif
