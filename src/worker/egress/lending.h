/* The credentials that a run or a call names for its sandbox, which the broker then adds. */
#ifndef GB_WORKER_EGRESS_LENDING_H
#define GB_WORKER_EGRESS_LENDING_H

#include "worker/calls/call.h"

#define GB_LENT_MAX 16

/* A row for the settings of a run, and for the arguments of each tool that starts something. */
#define GB_CREDENTIALS_FIELD                                                                       \
    {                                                                                              \
        "credentials", GB_ARRAY,                                                                   \
            .about = "With network: keys to add to HTTPS requests. Give programs a dummy one.",    \
            .example = "[\"billing\"]", .optional = true, .audited = true, .maximum = GB_LENT_MAX, \
            .element = &gb_credential_name_field                                                   \
    }

extern const gb_field gb_credential_name_field;

/* Whether the principal may lend each credential that a new run's settings name. */
bool gb_lending_check_run(struct gb_boundary *boundary, const gb_principal *principal,
                          const json_t *settings, gb_error *err);

/* Gives the call's names and then the run's as a new array, if the gb_grant bits open the network,
 * and checks them. `adds` says whether the call names any that the run does not. */
bool gb_lending_read(const gb_run_call *call, const json_t *arguments, unsigned grant,
                     const gb_egress_policy *lists, json_t **names, bool *adds, gb_error *err);

#endif
