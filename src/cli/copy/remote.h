/* The fs routes of one run, as cp uses them. Paths are any bytes. */
#ifndef GB_CLI_COPY_REMOTE_H
#define GB_CLI_COPY_REMOTE_H

#include "cli/inputs.h"

typedef struct gb_remote {
    gb_client *client;
    char run_id[GB_ID_SIZE];
} gb_remote;

/* `mode` has the kind too, or none for a pipe, socket or device. `target` is for free(). */
typedef struct gb_remote_status {
    mode_t mode;
    int64_t size, modified;
    char *target;
} gb_remote_status;

bool gb_remote_stat(const gb_remote *remote, const char *path, bool follow,
                    gb_remote_status *status, gb_error *err);
void gb_remote_status_release(gb_remote_status *status);

/* Gives the sink what `status` describes, and all that lies under it. */
bool gb_remote_download(const gb_remote *remote, const char *path, const gb_remote_status *status,
                        const gb_sink *sink, gb_error *err);

/* Unpacks `inputs` in a directory under the name `top`, or for NULL the tar stream on stdin. */
bool gb_remote_upload(const gb_remote *remote, const char *directory, const gb_inputs *inputs,
                      const char *top, gb_error *err);

#endif
