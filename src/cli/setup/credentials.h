/* The secrets of `glovebox setup --credential`. The server reads copies that only root can change,
 * so that its user cannot later point it at another file. */
#ifndef GB_CLI_SETUP_CREDENTIALS_H
#define GB_CLI_SETUP_CREDENTIALS_H

#include "base/digest.h"
#include "base/json.h"
#include "base/strings.h"

/* Reads one value of the option, such as "name=billing,host=api.example.com,file=billing.key". It
 * appends an entry of the key `credentials` to `entries`, the secret to `secrets` under that name,
 * and each HOST:PORT to `destinations`. */
bool gb_setup_read_credential(const char *option, json_t *entries, json_t *secrets,
                              gb_strings *destinations, gb_error *err);

/* Stores these secrets, and removes those of earlier runs. `state` takes them in. */
bool gb_setup_store_secrets(json_t *secrets, gb_digest *state, gb_error *err);

#endif
