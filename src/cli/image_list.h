/* The table of installed images, with their sizes and what they share. */
#ifndef GB_CLI_IMAGE_LIST_H
#define GB_CLI_IMAGE_LIST_H

#include <glovebox/error.h>

/* The table goes to stdout, and the totals to stderr. `directory` is -1 if there is none. */
bool gb_image_print_list(int directory, gb_error *err);

#endif
