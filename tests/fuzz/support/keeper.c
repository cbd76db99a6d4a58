#include "fuzz/support/keeper.h"

#include "base/clock.h"
#include "base/fd.h"
#include "fuzz/support/target.h"
#include "keeper/loop.h"
#include "workspace/volume.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

static int guest_end = -1;

void __wrap_gb_ask_executor(gb_monitor_request request, int *fd);
void __wrap_gb_ask_executor(gb_monitor_request request, int *fd)
{
    REQUIRE(request != GB_MONITOR_PROXY); /* the spec allows no host */
    int ends[2];
    if (request != GB_MONITOR_BOOT)
        return;
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    gb_close(&guest_end);
    guest_end = ends[0];
    *fd = ends[1];
}

void __wrap_gb_tell_executor(const char *subject, const char *text);
void __wrap_gb_tell_executor(const char *subject, const char *text)
{
    REQUIRE(is_one_line(subject) && is_one_line(text));
}

gb_gauge_news __wrap_gb_gauge_read(gb_gauge *gauge, const gb_monitor_message *setup);
gb_gauge_news __wrap_gb_gauge_read(gb_gauge *gauge, const gb_monitor_message *setup)
{
    (void)gauge, (void)setup;
    return (gb_gauge_news){0};
}

/* The volume's events are a pipe that says nothing. */
gb_keeper *open_keeper(void)
{
    static const char *const no_variables[] = {NULL};
    static gb_keeper keeper = {
        .setup.start_budget_seconds = 600,
        .bound.spec = {.limits.wall_clock_seconds = 600, .environment = no_variables},
    };
    if (!keeper.scanner.volume) {
        int events[2];
        REQUIRE(pipe2(events, O_NONBLOCK | O_CLOEXEC) == 0);
        int root = open(scratch_directory(), O_RDONLY | O_CLOEXEC);
        gb_volume_setup volume = {root, dup(root), events[0], 1 << 20, 100};
        REQUIRE(gb_scanner_init(&keeper.scanner, gb_volume_open(&volume), 10));
    }
    gb_supervisor_init(&keeper.supervisor, &keeper.setup, &keeper.bound.spec,
                       keeper.scanner.volume);
    return &keeper;
}

void boot_guest(gb_keeper *keeper)
{
    gb_guest *guest = &keeper->supervisor.guest;
    gb_guest_wake(guest);
    REQUIRE(gb_guest_take(guest, &(gb_frame){.kind = GB_CHANNEL_READY}) &&
            gb_guest_take(guest, &(gb_frame){GB_CHANNEL_FILLED, 0, "\0\0\0", sizeof(uint32_t)}));
}

void run_keeper_briefly(gb_keeper *keeper)
{
    for (int pass = 0; pass < 3 || keeper->scanning_for; pass++)
        gb_loop_pass(keeper, -1, 0);
}

void close_keeper(gb_keeper *keeper)
{
    gb_close(&guest_end);
    gb_supervisor_end(&keeper->supervisor, GB_KILL_CANCELLED);
    for (int passes = 0; keeper->sessions; passes++) {
        REQUIRE(passes < 100);
        run_keeper_briefly(keeper);
    }
    gb_supervisor_release(&keeper->supervisor);
}
