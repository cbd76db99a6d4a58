/* The processes that serve the file service, one for each stream. They are the user's, but belong
 * to no job and count towards no pids_max. */
#ifndef GB_GUEST_FILE_SERVERS_H
#define GB_GUEST_FILE_SERVERS_H

#include "guest/jobs.h"
#include "wire/fs.h"

typedef struct gb_file_server {
    pid_t pid;
    int socket; /* its end of the stream, which so ends only once it is reaped */
    size_t slot;
    int64_t kill_at; /* GB_NEVER until its client has gone */
} gb_file_server;

typedef struct gb_file_servers {
    gb_file_server items[GB_FS_OPERATIONS_MAX];
    uint32_t count;
} gb_file_servers;

/* Answers with OPENED, which says EUSERS if there are too many. */
void gb_file_servers_start(gb_file_servers *servers, gb_jobs *jobs, uint32_t id);

/* Forgets those that have exited. */
void gb_file_servers_reap(gb_file_servers *servers);

void gb_file_servers_watch(gb_file_servers *servers, gb_watches *watches);
void gb_file_servers_serve(gb_file_servers *servers, const gb_watches *watches);

#endif
