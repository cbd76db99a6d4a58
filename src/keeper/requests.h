/* The sessions of the operation `processes`, as wire/protocol.h lists them. */
#ifndef GB_KEEPER_REQUESTS_H
#define GB_KEEPER_REQUESTS_H

#include "keeper/keeper.h"

gb_step gb_step_request;

#endif
