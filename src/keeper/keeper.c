#include "keeper/keeper.h"

#include "base/error.h"
#include "base/unix.h"
#include "wire/protocol.h"

#include <unistd.h>

gb_usage gb_plead(gb_plea plea, int *fd)
{
    gb_usage usage;
    if (!gb_send_message(GB_KEEPER_PLEAS_FD, &plea, sizeof plea, -1, 0) ||
        gb_receive_message(GB_KEEPER_PLEAS_FD, &usage, sizeof usage, fd) != sizeof usage)
        _exit(1);
    return usage;
}

void gb_turn_away(int connection, gb_status status, const char *message)
{
    GB_AUTO_LINK client = gb_link_over(connection, 0);
    gb_error err;
    gb_error_set(&err, status, "%s", message);
    gb_wire_put_error(&client, &err);
    gb_link_flush(&client);
}
