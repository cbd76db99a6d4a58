#include "wire/client/fs.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "wire/protocol.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#define SILENCE_MS 60000
#define CLOSING_MS 1000
#define LATEST_MS INT64_C(253402300799999) /* the end of the year 9999 */

void gb_fs_client_release(gb_fs_client *self)
{
    gb_link_release(&self->link);
    gb_link_release(&self->frames);
}

static bool fail_nonsense(gb_error *err)
{
    return GB_FAIL(err, GB_OUTCOME_UNKNOWN, "the sandbox's answer about its files makes no sense");
}

static bool fail_as_told(const gb_fs_client *self, const gb_frame *frame, gb_error *err)
{
    static const struct {
        uint32_t number;
        gb_status status;
        const char *fault; /* NULL where the system's words will do */
    } meanings[] = {
        {ENOENT, GB_NOT_FOUND, NULL},
        {EACCES, GB_FORBIDDEN, NULL},
        {EPERM, GB_FORBIDDEN, NULL},
        {EROFS, GB_FORBIDDEN, NULL},
        {ENOSPC, GB_QUOTA_EXCEEDED, "the sandbox has no room left: remove some files"},
        {EDQUOT, GB_QUOTA_EXCEEDED, "the sandbox has no room left: remove some files"},
        {EFBIG, GB_TOO_LARGE, NULL},
        {E2BIG, GB_TOO_LARGE, "the tree has too many read-only directories"},
        {EMLINK, GB_TOO_LARGE, "it has too many directories or links"},
        {ENXIO, GB_BAD_REQUEST, "it is not a regular file: use a command for it"},
        {EXDEV, GB_BAD_REQUEST, "a move cannot go from one mount to another: run mv for that"},
        {ENAMETOOLONG, GB_BAD_REQUEST, "a path is too long or too deep"},
        {GB_FS_NO_SUCH_USER, GB_BAD_REQUEST, "the sandbox has no such user or group"},
        {ESTALE, GB_EXECUTION_UNAVAILABLE, "it shrank while it was read: try again"},
        {EOVERFLOW, GB_EXECUTION_UNAVAILABLE, "changes came too fast, and some were lost"},
    };
    gb_fs_record failure;
    if (!gb_fs_take(frame, &failure) || (*failure.name && !gb_fs_is_clean(failure.name)))
        return fail_nonsense(err);
    gb_status status = GB_BAD_REQUEST;
    const char *fault = strerrordesc_np((int)GB_MIN(failure.head.number, INT16_MAX));
    for (size_t i = 0; i < GB_COUNT(meanings); i++)
        if (meanings[i].number == failure.head.number) {
            status = meanings[i].status;
            fault = meanings[i].fault ? meanings[i].fault : fault;
        }
    GB_AUTO_FREE char *path =
        gb_format("%s%s%s", self->top, *failure.name && self->top[1] ? "/" : "", failure.name);
    GB_AUTO_FREE char *shown = gb_printable(path);
    return GB_FAIL(err, status, "%.600s: %s", shown, fault ? fault : "it cannot be used");
}

static void wrap_frames(gb_fs_client *self)
{
    gb_buffer *queued = &self->frames.out;
    for (size_t size; (size = GB_MIN(queued->length, 2 * GB_CHUNK_SIZE));) {
        gb_link_put(&self->link, GB_WIRE_DATA, 0, queued->data, size);
        gb_buffer_consume(queued, size);
    }
}

/* Waits for a frame. While `sending` it gives one of kind 0 as soon as all has been sent. */
static bool exchange(gb_fs_client *self, bool sending, gb_frame *frame, gb_error *err)
{
    gb_link *link = &self->link;
    int64_t deadline = self->operation == GB_FS_WATCH ? GB_NEVER : gb_now_ms() + SILENCE_MS;
    wrap_frames(self);
    for (gb_frame outer; !gb_link_next(&self->frames, frame);) {
        if (self->frames.malformed)
            return fail_nonsense(err);
        bool has_frame = gb_link_next(link, &outer);
        if (has_frame && outer.kind == GB_WIRE_DATA) {
            gb_buffer_append(&self->frames.in, outer.data, outer.size);
            continue;
        }
        if (has_frame || link->ended)
            return GB_FAIL(err, GB_OUTCOME_UNKNOWN,
                           "contact with the sandbox was lost in the middle of the operation");
        gb_link_flush(link);
        bool sent = sending && !link->out.length;
        struct pollfd waits[] = {gb_link_watch(link, true),
                                 {.fd = gb_cancel_fd(self->cancel), .events = POLLIN}};
        int ready = poll(waits, GB_COUNT(waits), sent ? 0 : gb_poll_timeout(deadline));
        if (waits[1].revents || (!ready && !sent))
            return GB_FAIL(err, GB_OUTCOME_UNKNOWN, "%s",
                           ready ? "the call was cancelled" : "the sandbox stopped answering");
        if (!ready) {
            *frame = (gb_frame){0};
            return true;
        }
        gb_link_fill(link);
    }
    if (frame->kind == GB_FS_FAILED)
        return fail_as_told(self, frame, err);
    return !sending || fail_nonsense(err);
}

static bool count(gb_fs_client *self, uint64_t entries, uint64_t bytes, gb_error *err)
{
    if (entries > GB_FS_ENTRIES_MAX - self->entry_count ||
        bytes > GB_FS_BYTES_MAX - self->byte_count)
        return GB_FAIL(err, GB_TOO_LARGE,
                       "one operation takes at most %d entries and %" PRIu64 " GiB",
                       GB_FS_ENTRIES_MAX, GB_FS_BYTES_MAX >> 30);
    self->entry_count += entries;
    self->byte_count += bytes;
    return true;
}

/* Moves `path` on to an entry, if that can follow the last one in the order of a tree. */
static bool follow(gb_fs_client *self, const gb_fs_record *entry)
{
    uint32_t depth = entry->head.depth, before = self->entry.depth;
    if (!depth || depth > GB_FS_DEPTH_MAX || !gb_fs_is_clean(entry->name) ||
        strchr(entry->name, '/') || depth > before + (!before || S_ISDIR(self->entry.mode)))
        return false;
    size_t start = 0;
    for (uint32_t level = 1; level < depth; level++)
        start += strcspn(self->path + start, "/") + 1;
    if (start + strlen(entry->name) >= sizeof self->path)
        return false;
    char *place = self->path + start;
    if (depth <= before) {
        *strchrnul(place, '/') = '\0';
        if (strcmp(entry->name, place) <= 0)
            return false;
    }
    if (start)
        place[-1] = '/';
    return gb_set_string(place, sizeof self->path - start, entry->name);
}

static bool take_entry(gb_fs_client *self, const gb_frame *frame, gb_error *err)
{
    gb_fs_record entry;
    bool in_tree = self->operation == GB_FS_LIST || self->operation == GB_FS_PACK;
    if (frame->kind != GB_FS_ENTRY || !gb_fs_take(frame, &entry) || entry.head.size > INT64_MAX ||
        (in_tree && !follow(self, &entry)))
        return fail_nonsense(err);
    mode_t mode = entry.head.mode;
    if (S_ISLNK(mode) != (*entry.target != '\0') ||
        (self->operation == GB_FS_READ && !S_ISREG(mode)) ||
        (self->operation == GB_FS_PACK && !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode)))
        return fail_nonsense(err);
    self->entry = entry.head;
    self->entry.modified_ms = GB_MIN(GB_MAX(entry.head.modified_ms, 0), LATEST_MS);
    GB_SET_STRING(self->target, entry.target);
    if (S_ISREG(mode) && (self->operation == GB_FS_READ || self->operation == GB_FS_PACK))
        self->unread = entry.head.size;
    return count(self, 1, self->unread, err);
}

static bool take_change(gb_fs_client *self, const gb_frame *frame, gb_error *err)
{
    gb_fs_record change;
    if (frame->kind != GB_FS_CHANGE || !gb_fs_take(frame, &change) ||
        !gb_change_kind_name((gb_change_kind)change.head.number) || change.head.size > INT64_MAX ||
        (*change.name && !gb_fs_is_clean(change.name)))
        return fail_nonsense(err);
    self->entry = change.head;
    self->entry.modified_ms = GB_MIN(GB_MAX(change.head.modified_ms, 0), LATEST_MS);
    return GB_SET_STRING(self->path, change.name);
}

/* The stream ends once the guest has reaped its process, and the next command is then alone. */
static bool take_done(gb_fs_client *self, const gb_frame *frame, gb_error *err)
{
    uint32_t truncated;
    if (frame->kind != GB_FS_DONE || !gb_frame_number(frame, &truncated))
        return fail_nonsense(err);
    self->truncated = truncated;
    self->done = true;
    gb_link_await(&self->link, &(gb_frame){0}, gb_now_ms() + CLOSING_MS);
    return true;
}

bool gb_fs_begin(gb_fs_client *self, const gb_fs_record *request, const gb_cancel *cancel,
                 gb_error *err)
{
    self->frames = gb_link_over(-1, GB_CHUNK_SIZE);
    self->cancel = cancel;
    self->operation = request->head.number;
    GB_SET_STRING(self->top, request->name);
    if (self->user)
        gb_link_put(&self->frames, GB_FS_USER, 0, self->user, strlen(self->user));
    gb_fs_put(&self->frames, GB_FS_REQUEST, request);
    gb_frame frame;
    do {
        if (!exchange(self, false, &frame, err))
            return false;
    } while (self->operation == GB_FS_REMOVE && frame.kind == GB_FS_PROGRESS &&
             self->entry_count++ < GB_FS_ENTRIES_MAX);
    switch (self->operation) {
    case GB_FS_REMOVE:
        return take_done(self, &frame, err);
    case GB_FS_STAT:
    case GB_FS_MKDIR:
    case GB_FS_MOVE:
    case GB_FS_READ:
        return take_entry(self, &frame, err);
    default:
        return frame.kind == GB_FS_READY || fail_nonsense(err);
    }
}

bool gb_fs_next(gb_fs_client *self, gb_error *err)
{
    gb_frame frame;
    if (!exchange(self, false, &frame, err))
        return false;
    if (frame.kind == GB_FS_DONE)
        return take_done(self, &frame, err);
    return (self->operation == GB_FS_WATCH ? take_change : take_entry)(self, &frame, err);
}

bool gb_fs_receive(gb_fs_client *self, gb_frame *data, gb_error *err)
{
    if (!exchange(self, false, data, err))
        return false;
    if (data->kind != GB_FS_DATA || !data->size || data->size > self->unread)
        return fail_nonsense(err);
    self->unread -= data->size;
    return true;
}

static bool send_if_full(gb_fs_client *self, gb_error *err)
{
    return self->frames.out.length < GB_CHUNK_SIZE || exchange(self, true, &(gb_frame){0}, err);
}

bool gb_fs_send_entry(gb_fs_client *self, const gb_fs_record *entry, gb_error *err)
{
    gb_fs_put(&self->frames, GB_FS_ENTRY, entry);
    return count(self, 1, 0, err) && send_if_full(self, err);
}

bool gb_fs_send_data(gb_fs_client *self, const char *data, size_t size, gb_error *err)
{
    for (size_t part; (part = GB_MIN(size, GB_CHUNK_SIZE)); data += part, size -= part) {
        gb_link_put(&self->frames, GB_FS_DATA, 0, data, part);
        if (!count(self, 0, part, err) || !send_if_full(self, err))
            return false;
    }
    return true;
}

void gb_fs_send_end(gb_fs_client *self)
{
    gb_link_put(&self->frames, GB_FS_END, 0, NULL, 0);
}

bool gb_fs_finish(gb_fs_client *self, gb_error *err)
{
    gb_frame frame;
    if (self->done)
        return true;
    if (self->operation == GB_FS_UNPACK)
        gb_link_put_number(&self->frames, GB_FS_DONE, 0, 0);
    if (self->operation == GB_FS_WRITE) {
        gb_fs_send_end(self);
        if (!exchange(self, false, &frame, err) || !take_entry(self, &frame, err))
            return false;
    }
    return exchange(self, false, &frame, err) && take_done(self, &frame, err);
}
