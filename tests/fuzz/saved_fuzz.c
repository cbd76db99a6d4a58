/* The table of processes in a snapshot of memory. What a keeper accepts, it can serve, save and
 * accept again, and no process of it has a grant or a bridge. */
#include "base/fd.h"
#include "fuzz/support/keeper.h"
#include "fuzz/support/target.h"
#include "keeper/saved.h"

#include <sys/mman.h>
#include <unistd.h>

/* With `again`, an accepted table is written there. */
static bool restore(int table, int again)
{
    gb_keeper *keeper = open_keeper();
    gb_supervisor *supervisor = &keeper->supervisor;
    gb_error failure;
    gb_guest_wake(&supervisor->guest);
    REQUIRE(lseek(table, 0, SEEK_SET) == 0);
    bool accepted = gb_saved_read(supervisor, table, &failure);
    if (accepted) {
        for (const gb_process *each = supervisor->table.oldest; each; each = each->next)
            REQUIRE(!each->info.has_grant && !each->grant.lists && !each->bridge &&
                    (!gb_process_is_command(each) || each->state != GB_PROCESS_RUNNING));
        REQUIRE(gb_guest_take(&supervisor->guest, &(gb_frame){.kind = GB_CHANNEL_READY}));
        run_keeper_briefly(keeper);
        REQUIRE(again < 0 || gb_saved_write(supervisor, again));
    }
    close_keeper(keeper);
    return accepted;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GB_AUTO_CLOSE int table = memfd_create("table", MFD_CLOEXEC);
    GB_AUTO_CLOSE int again = memfd_create("again", MFD_CLOEXEC);
    REQUIRE(gb_write_all(table, data, size));
    if (restore(table, again))
        restore(again, -1);
    return 0;
}
