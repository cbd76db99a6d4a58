/* Finds the action that a command line names, and runs it. */
#ifndef GB_CLI_DISPATCH_H
#define GB_CLI_DISPATCH_H

#include "cli/verb.h"

/* `words` follow the program's name and end in NULL. Returns the exit code. */
int gb_dispatch(char *const *words);

#endif
