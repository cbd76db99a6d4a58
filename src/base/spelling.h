/* Suggestions for a misspelt word. */
#ifndef GB_BASE_SPELLING_H
#define GB_BASE_SPELLING_H

/* The one of `known`, which ends in NULL, that `word` was probably meant to be, or NULL. */
const char *gb_nearest_word(const char *word, const char *const *known);

#endif
