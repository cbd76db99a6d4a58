/* What goes into an image: its Debian packages, and what makes a root of them fit for a sandbox. */
#ifndef GB_BUILDER_RECIPE_H
#define GB_BUILDER_RECIPE_H

#include "base/buffer.h"
#include "base/strings.h"
#include "images/catalog.h"

#define GB_SANDBOX_HOSTS                                                                           \
    "127.0.0.1 localhost\n"                                                                        \
    "127.0.1.1 " GB_SANDBOX_HOSTNAME "\n"                                                          \
    "::1 localhost ip6-localhost ip6-loopback\n"

/* The packages of the image `name`, joined by commas. Each of `extra` is a list of more. */
bool gb_recipe_packages(const char *name, const gb_strings *extra, gb_buffer *packages,
                        gb_error *err);

/* A shell script to run inside the new root, where no link can lead to the host. For free(). */
char *gb_recipe_script(void);

#endif
