/* The settings in effect, as a configuration file. */
#ifndef GB_CONFIG_PRINT_H
#define GB_CONFIG_PRINT_H

#include "base/buffer.h"
#include "config/config.h"

/* Appends a line for each key. It opens none of the files that hold secrets, and it hides the user
 * and password of a URL. */
void gb_config_print(const gb_config *config, gb_buffer *text);

#endif
