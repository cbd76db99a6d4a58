/* What a host needs in order to run sandboxes, as a table for `glovebox doctor`. */
#ifndef GB_CLI_HOST_CHECKS_H
#define GB_CLI_HOST_CHECKS_H

#include "base/buffer.h"
#include "config/config.h"

typedef struct gb_host_report {
    const gb_config *config; /* NULL if it did not load */
    gb_buffer found;         /* what a check that passes has to tell, if anything */
} gb_host_report;

typedef struct gb_host_check {
    const char *name;
    bool (*run)(gb_host_report *report, gb_error *err);
    const char *remedy; /* NULL where the error gives it */
    bool needs_root;    /* to tell at all */
    bool needs_config;
    bool needs_the_rest; /* it is not tried after another has failed */
    bool is_advice;      /* sandboxes can start without it */
} gb_host_check;

/* Each ends in an entry with no name. */
extern const gb_host_check gb_kernel_checks[], gb_installation_checks[];

#endif
