#include "keeper/writes.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/unix.h"
#include "keeper/loop.h"
#include "keeper/session.h"
#include "wire/fs.h"
#include "workspace/volume.h"

#include <sys/socket.h>

#define GUEST_TIMEOUT_MS 2000 /* for all of one write */

/* The threads' side, which the volume uses for one write at a time. A thread sends the loop a frame
 * with its deadline. It gets that back, with the stream if there is one. */
static struct {
    gb_link loop, guest;
    int64_t deadline;
} writer;

static bool begin(void)
{
    writer.deadline = gb_now_ms() + GUEST_TIMEOUT_MS;
    gb_link_put(&writer.loop, GB_FS_REQUEST, 0, &writer.deadline, sizeof writer.deadline);
    gb_link_flush(&writer.loop);
    for (int64_t answered; gb_wait_fd(writer.loop.fd, POLLIN, writer.deadline);) {
        GB_AUTO_CLOSE int stream = -1;
        if (gb_receive_message(writer.loop.fd, &answered, sizeof answered, &stream) <= 0)
            break;
        if (answered == writer.deadline) {
            writer.guest = gb_link_over(gb_take_fd(&stream), sizeof(uint32_t));
            return writer.guest.fd >= 0;
        }
    }
    return false;
}

static bool ask(const char *path, const char *temporary)
{
    gb_frame answer;
    uint32_t done;
    gb_fs_put(&writer.guest, GB_FS_REQUEST, &(gb_fs_record){.name = path, .target = temporary});
    return gb_link_await(&writer.guest, &answer, writer.deadline) &&
           gb_frame_number(&answer, &done) && done;
}

static void end(void)
{
    gb_link_release(&writer.guest);
}

/* The loop's side. */

static void answer(const gb_session *session, int64_t deadline, int stream)
{
    gb_send_message(session->link.fd, &deadline, sizeof deadline, stream, MSG_DONTWAIT);
}

/* A guest that still owes the stream of an earlier write is not waited for again. */
static bool lend_streams(gb_keeper *keeper, gb_session *session, gb_error *err)
{
    static int64_t wanted_by; /* of the stream that is being opened, or 0 */
    gb_supervisor *supervisor = &keeper->supervisor;
    gb_opening *opening = &session->opening;
    if (supervisor->ended_by)
        return gb_session_close(session);
    if (wanted_by && !opening->id) {
        answer(session, wanted_by, gb_now_ms() < wanted_by ? opening->socket : -1);
        gb_close(&opening->socket);
        wanted_by = 0;
    }
    int64_t deadline;
    for (gb_frame frame; gb_link_next(&session->link, &frame) &&
                         gb_frame_struct(&frame, &deadline, sizeof deadline);)
        if (!wanted_by && !supervisor->guest.idle &&
            gb_supervisor_open(supervisor, (gb_stream_request){GB_SERVICE_WRITES, 0}, opening, err))
            wanted_by = deadline;
        else
            answer(session, deadline, -1);
    return true;
}

bool gb_writes_through_guest(gb_keeper *keeper)
{
    static const gb_volume_guest guest = {begin, ask, end};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    writer.loop = gb_link_over(ends[0], 0);
    gb_loop_admit(keeper, GB_MESSAGE_PROCESSES, ends[1]);
    gb_volume_write_through(keeper->scanner.volume, &guest);
    return gb_session_go(keeper->sessions, lend_streams, true);
}
