/* Telling the guest to start a job. */
#ifndef GB_KEEPER_SPAWN_H
#define GB_KEEPER_SPAWN_H

#include "wire/channel.h"
#include "wire/codec.h"

/* Makes a SPAWN frame's bytes. `head` needs only what the spec and the order do not say, and
 * `directory` is the resolved working directory, relative to the workspace. */
void gb_spawn_encode(gb_spawn_head head, const gb_spec *spec, const gb_order *order,
                     const char *directory, gb_buffer *frame);

#endif
