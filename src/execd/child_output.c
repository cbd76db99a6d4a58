#include "execd/child_output.h"

#include "base/fd.h"
#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define RECORD_TEXT_MAX 2048
#define RECORD_OVERHEAD 200
#define SHARE_BYTES (64 * 1024)

int gb_child_output_open(gb_child_output *output)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return -1;
    gb_close(&output->fd);
    output->fd = ends[0];
    return ends[1];
}

void gb_child_output_log(gb_child_output *output, const char *environment_id)
{
    while (output->fd >= 0) {
        char text[RECORD_TEXT_MAX + 1];
        ssize_t size = output->logged < SHARE_BYTES ? read(output->fd, text, RECORD_TEXT_MAX) : 0;
        if (size < 0 && errno == EAGAIN)
            return;
        if (size <= 0) {
            gb_close(&output->fd);
            return;
        }
        text[size - (text[size - 1] == '\n')] = '\0';
        output->logged += (size_t)size + RECORD_OVERHEAD;
        GB_LOG(GB_WARNING, output->event, GB_TEXT("environment", environment_id),
               GB_TEXT("text", text));
    }
}
