/* The bytes of an empty volume, in memory. Writing them takes far less than formatting does. */
#ifndef GB_EXECD_TEMPLATE_H
#define GB_EXECD_TEMPLATE_H

#include "base/buffer.h"

#include <glovebox/execution.h>

/* All zero is none. */
typedef struct gb_volume_template {
    uint64_t workspace_bytes, inodes_max;
    gb_buffer blocks; /* those that are not all zero, each with its place */
} gb_volume_template;

/* Leaves none if the file cannot be read, or has too much beside its holes. */
void gb_volume_template_read(int file, const gb_limits *limits, gb_volume_template *template);

/* To a device that holds only zeros. Each copy gets its own seed for hashing names. Sets errno. */
bool gb_volume_template_write(const gb_volume_template *template, int device);

void gb_volume_template_release(gb_volume_template *template);

#endif
