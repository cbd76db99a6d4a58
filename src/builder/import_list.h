/* Importing the images that a file lists, one a line: SOURCE, or SOURCE and NAME. */
#ifndef GB_BUILDER_IMPORT_LIST_H
#define GB_BUILDER_IMPORT_LIST_H

#include "builder/import.h"

/* Prints each image's name and digest. It skips those that are installed, goes on after one that
 * fails, and fails at the end if any did. A faulty list imports nothing. "-" is standard input. */
bool gb_image_import_list(const char *image_dir, const char *file, const gb_import_options *options,
                          gb_error *err);

#endif
