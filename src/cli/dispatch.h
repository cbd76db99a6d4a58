/* Finds the action that a command line names, and runs it. */
#ifndef GB_CLI_DISPATCH_H
#define GB_CLI_DISPATCH_H

#include "cli/verb.h"

typedef struct gb_named_verb {
    const char *name;
    const gb_verb *verb;
} gb_named_verb;

extern const gb_named_verb gb_verbs[]; /* ends in an entry with no name */

/* `words` follow the program's name and end in NULL. Returns the exit code. */
int gb_dispatch(char *const *words);

#endif
