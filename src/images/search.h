/* Looking through the installed images. */
#ifndef GB_IMAGES_SEARCH_H
#define GB_IMAGES_SEARCH_H

#include "base/strings.h"
#include "images/index.h"

/* The directory's entries, in byte order. */
bool gb_image_entries(int directory, gb_strings *entries, gb_error *err);

/* The index of an installed image, which is empty for a flat one. */
bool gb_image_describe(int directory, const char *digest, gb_image_index *index, gb_error *err);

/* Finds a named image that records `source` as where it came from. */
bool gb_image_find_source(int directory, const char *source, char name[GB_ID_SIZE],
                          char digest[GB_IMAGE_DIGEST_SIZE]);

/* The name of the image that a reference such as python:3.12 stands for: its own name, or what it
 * was imported from. The tag "latest" is the same as none. GB_EXECUTION_REJECTED, with the command
 * that imports it, if there is no such image. */
bool gb_image_match(int directory, const char *reference, char name[GB_ID_SIZE], gb_error *err);

#endif
