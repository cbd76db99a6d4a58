/* What the server says on a connection that is attached to a process. It is not trusted. */
#ifndef GB_CLI_ATTACH_FRAMES_H
#define GB_CLI_ATTACH_FRAMES_H

#include "base/json.h"
#include "wire/link.h"

typedef struct gb_attached {
    bool started;
    uint64_t credit;  /* for input */
    gb_buffer output; /* that is not written yet */
    int output_fd;    /* and where it goes */
    json_t *result;
    json_t *refusal;
} gb_attached;

/* Call it only while there is no output and no result. A kind that is not known is skipped. */
bool gb_attached_take(gb_attached *attached, const gb_frame *frame, gb_error *err);
void gb_attached_release(gb_attached *attached);

#endif
