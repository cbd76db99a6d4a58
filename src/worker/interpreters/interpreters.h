/* The languages of contexts, and how each one's interpreter is started. Its loop is a file of this
 * directory, and travels with the call, so an image needs nothing of ours. */
#ifndef GB_WORKER_INTERPRETERS_INTERPRETERS_H
#define GB_WORKER_INTERPRETERS_INTERPRETERS_H

#include "base/buffer.h"
#include "base/strings.h"

extern const char *const gb_cell_languages[]; /* the first is the default; ends in NULL */

/* Gives the command that starts the interpreter of one of those, and that command's input. */
void gb_interpreter_pack(const char *language, gb_strings *argv, gb_buffer *input);

#endif
