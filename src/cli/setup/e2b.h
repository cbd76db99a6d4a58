/* The part of `glovebox setup` that is for E2B's clients. */
#ifndef GB_CLI_SETUP_E2B_H
#define GB_CLI_SETUP_E2B_H

#include "config/config.h"

#define GB_SETUP_E2B_IMAGE "e2b"
#define GB_SETUP_E2B_SETTINGS "e2b.listen: 127.0.0.1:7483\ningress.listen: 127.0.0.1:7482\n"

/* Makes a key, says on stderr what it allows, and prints the variables to export. */
bool gb_setup_report_e2b(const gb_config *config, gb_error *err);

#endif
