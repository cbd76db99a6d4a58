/* Telling the guest to start a command, in an environment built from nothing. */
#ifndef GB_KEEPER_START_H
#define GB_KEEPER_START_H

#include "wire/channel.h"
#include "wire/codec.h"

/* `directory` is the resolved working directory, relative to the workspace. */
void gb_put_start(gb_link *channel, const gb_spec *spec, const gb_order *order,
                  const char *directory, bool has_proxy);

#endif
