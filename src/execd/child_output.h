/* The standard error of a sandbox's keeper or proxy. Both read what the sandbox wrote, so neither
 * holds the log. Their words go into it as one string of a record that names the speaker. */
#ifndef GB_EXECD_CHILD_OUTPUT_H
#define GB_EXECD_CHILD_OUTPUT_H

#include <stddef.h>

typedef struct gb_child_output {
    const char *event;
    int fd;        /* the pipe's end to read, or -1 */
    size_t logged; /* over the sandbox's life */
} gb_child_output;

/* Makes a new pipe, and returns the child's end or -1. Sets errno. */
int gb_child_output_open(gb_child_output *output);

/* Logs what waits in the pipe. It closes at its end, and once the child has had its share. */
void gb_child_output_log(gb_child_output *output, const char *environment_id);

#endif
