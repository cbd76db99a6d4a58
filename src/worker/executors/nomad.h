/* Reads the executors' addresses from Nomad's service catalogue. An address earns no trust by being
 * listed: whatever answers there must still show the service credential. One thread at a time. */
#ifndef GB_WORKER_EXECUTORS_NOMAD_H
#define GB_WORKER_EXECUTORS_NOMAD_H

#include "config/sections/cluster.h"

#include <glovebox/error.h>

typedef struct gb_nomad gb_nomad;

/* Reads the token and the authorities, which may take root. */
bool gb_nomad_open(const gb_nomad_config *config, gb_nomad **nomad, gb_error *err);
void gb_nomad_free(gb_nomad *nomad);
GB_DEFINE_AUTO(gb_nomad)

/* Adds a HOST:PORT for each instance of the service. */
bool gb_nomad_list(gb_nomad *nomad, gb_strings *addresses, gb_error *err);

#endif
