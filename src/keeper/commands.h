/* A command's session: wait for the turn, start, attach, and kill on detach. */
#ifndef GB_KEEPER_COMMANDS_H
#define GB_KEEPER_COMMANDS_H

#include "keeper/keeper.h"

gb_step gb_step_command;

#endif
