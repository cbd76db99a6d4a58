/* Guessing which key was meant, within the config module. */
#ifndef GB_CONFIG_SUGGEST_H
#define GB_CONFIG_SUGGEST_H

#include "config/key.h"

/* The key or section that a dotted `name` is a misspelling or a misplacing of, for free(), or
 * NULL. */
char *gb_suggest_key(const gb_key *keys, size_t count, const char *name);

#endif
