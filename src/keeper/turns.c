/* The thread that owns the guest: it gives each waiting client its turn. */
#include "base/clock.h"
#include "base/error.h"
#include "keeper/command.h"
#include "wire/protocol.h"
#include "workspace/volume.h"

#define ORDER_PATIENCE_MS 10000
#define FAREWELL_MS 1000

static bool refuse_if_ending(const gb_keeper *keeper, gb_error *err)
{
    return !keeper->end_reason ||
           GB_FAIL(err, GB_WORKSPACE_LOST, "the sandbox has ended (%s), and its workspace with it",
                   gb_kill_reason_name(keeper->end_reason));
}

static bool take_order(gb_link *client, gb_order *order, gb_error *err)
{
    json_auto_t *message = NULL;
    gb_link_put(client, GB_WIRE_TURN, 0, NULL, 0);
    return gb_wire_expect(client, GB_WIRE_REQUEST, gb_now_ms() + ORDER_PATIENCE_MS, &message,
                          err) &&
           gb_order_decode(message, order, err);
}

static bool take_turn(gb_guest *guest, gb_link *client, gb_error *err)
{
    gb_keeper *keeper = guest->keeper;
    GB_CLEANUP(gb_order_release) gb_order order = {0};
    GB_AUTO(gb_result) *result = gb_alloc(sizeof *result);
    char directory[GB_PATH_SIZE];
    gb_usage usage;
    if (!refuse_if_ending(keeper, err) || !gb_guest_wake(guest, &usage, err) ||
        !take_order(client, &order, err) ||
        !gb_volume_find_directory(keeper->volume, order.working_directory, directory, err) ||
        !gb_command_run(guest, client, &order, directory, usage, result, err))
        return false;
    /* Hashing them would keep from the host what it is short of. */
    if (keeper->evicted)
        result->files_changed_truncated = true;
    else if (!gb_volume_changes(keeper->volume, keeper->setup.files_changed_max, result, err))
        return GB_FAIL(err, GB_OUTCOME_UNKNOWN, "the command ran, but its changes are unknown: %s",
                       err->message);
    for (size_t i = 0; i < result->files_changed_count; i++)
        gb_wire_put(client, GB_WIRE_ITEM, gb_change_encode(&result->files_changed[i]));
    gb_wire_put(client, GB_WIRE_REPLY, gb_result_encode(result));
    return true;
}

/* A slow client is waited for, until the sandbox ends. */
static void send_the_rest(const gb_keeper *keeper, gb_link *client)
{
    for (gb_link_flush(client); client->out.length && !keeper->end_reason; gb_link_flush(client)) {
        struct pollfd watches[] = {{.fd = client->fd, .events = POLLOUT},
                                   {.fd = gb_cancel_fd(keeper->ending), .events = POLLIN}};
        poll(watches, GB_COUNT(watches), -1);
    }
    gb_link_drain(client, gb_now_ms() + FAREWELL_MS);
}

void gb_run_commands(gb_keeper *keeper)
{
    gb_guest guest = gb_guest_of(keeper);
    gb_usage usage;
    gb_error err;
    if (!gb_guest_wake(&guest, &usage, &err))
        return;
    for (int connection; (connection = gb_guest_rest(&guest)) >= 0;) {
        GB_AUTO_LINK client = gb_link_over(connection, GB_PROTOCOL_FRAME_MAX);
        if (!take_turn(&guest, &client, &err))
            gb_wire_put_error(&client, &err);
        send_the_rest(keeper, &client);
    }
}
