/* Reads a command line by an action's table of options. Options may follow operands, take their
 * value as `--name VALUE` or `--name=VALUE`, and are never abbreviated, so that adding one breaks
 * no script. Letters may be joined, as in `-it` and `-eA=b`. */
#ifndef GB_CLI_OPTIONS_H
#define GB_CLI_OPTIONS_H

#include "cli/verb.h"

typedef struct gb_arguments {
    const gb_action *action;
    void *options; /* the action's struct; its texts point into the words */
    gb_strings operands;
    bool help; /* if set, the rest is incomplete */
} gb_arguments;

/* `words` end in NULL. Release `arguments` even after a failure. */
bool gb_arguments_parse(const gb_action *action, char *const *words, gb_arguments *arguments,
                        gb_error *err);
void gb_arguments_release(gb_arguments *arguments);

#endif
