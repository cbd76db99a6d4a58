/* A verb of the command line. verbs/NAME.c defines gb_verb_NAME, and the build lists them. */
#ifndef GB_CLI_VERB_H
#define GB_CLI_VERB_H

#include "base/strings.h"

#include <glovebox/error.h>

typedef enum gb_option_kind {
    GB_OPTION_FLAG,    /* bool */
    GB_OPTION_TEXT,    /* const char * */
    GB_OPTION_STRINGS, /* gb_strings; may be repeated */
} gb_option_kind;

typedef struct gb_option {
    const char *name; /* without the dashes */
    gb_option_kind kind;
    unsigned offset;   /* in the action's own struct of options */
    const char *value; /* what help calls it, such as "FILE" */
    const char *help;
    char letter;
} gb_option;

typedef struct gb_invocation {
    const void *options; /* the action's struct, zeroed and then filled */
    char *const *operands;
    size_t operand_count;
    int exit_code; /* for an action that returns true */
} gb_invocation;

typedef struct gb_action {
    const char *name;     /* "build" in `glovebox image build`; NULL for a verb's only action */
    const char *operands; /* for help, such as "NAME" */
    const char *summary;
    const gb_option *options;
    size_t option_count;
    size_t options_size;
    size_t operands_min, operands_max;
    size_t leading_operands;   /* those before options can end, as RUN in `exec RUN ls -l` */
    bool operand_ends_options; /* as in `glovebox run ls -l` */
    int failure_code;          /* the exit code of any failure, if not 1, or 2 for wrong usage */
    bool (*run)(gb_invocation *invocation, gb_error *err); /* main prints the error */
} gb_action;

typedef struct gb_verb {
    const gb_action *actions;
    size_t count;
} gb_verb;

#endif
