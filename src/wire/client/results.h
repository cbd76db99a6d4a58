/* Reading the result that ends a command, a read or an attachment. */
#ifndef GB_WIRE_CLIENT_RESULTS_H
#define GB_WIRE_CLIENT_RESULTS_H

#include "wire/protocol.h"

#include <glovebox/execution.h>

/* Adds an ITEM, a TAIL or the REPLY to a result that began zeroed. `reply` is set by the last. An
 * ERROR frame fails as it says, and any other frame with GB_INTERNAL. */
bool gb_result_take(const gb_frame *frame, gb_result *result, json_t **reply, gb_error *err);

/* Tells the keeper that the result was delivered, if its reply asks for that. */
void gb_result_confirm(gb_link *link, const json_t *reply);

#endif
