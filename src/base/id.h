/* Identifiers: making them, and checking those that come from outside. */
#ifndef GB_BASE_ID_H
#define GB_BASE_ID_H

#include <glovebox/api.h>

void gb_random(void *data, size_t size);

/* A UUIDv7 in its usual text form, with the fraction of its millisecond, so ids sort in the order
 * in which they were made. 62 of its bits are random. */
void gb_new_id(char id[GB_ID_SIZE]);

/* [A-Za-z0-9_-]{1,63}. False for NULL. */
bool gb_is_id(const char *text);

/* [a-z0-9][a-z0-9_-]{0,62}: safe as a component of a storage key. False for NULL. */
bool gb_is_tenant(const char *text);

#endif
