/* Help, written from the same tables that the parser reads. */
#ifndef GB_CLI_HELP_H
#define GB_CLI_HELP_H

#include "cli/verb.h"

#include <stdio.h>

/* "run" or "image build", for free(). */
char *gb_help_command(const char *verb, const gb_action *action);

/* What follows the command in its usage, each part after a space. For free(). */
char *gb_help_arguments(const gb_action *action);

/* One line for each action of a verb. */
void gb_help_list_actions(FILE *out, const char *name, const gb_verb *verb);

/* The usage, the summary and every option. */
void gb_help_describe(FILE *out, const char *command, const gb_action *action);

/* Says that `word` is no such `kind` of thing, and suggests the nearest of `known`. */
void gb_help_unknown(const char *kind, const char *word, const gb_strings *known, gb_error *err);

#endif
