/* System call filters. Each binds the calling thread and all that it starts, so install it before
 * starting any. Calls are named as SCMP_SYS(read) names them. A refused call fails with EPERM, and
 * no filter lets a process make a namespace. */
#ifndef GB_CONFINE_FILTER_H
#define GB_CONFINE_FILTER_H

#include <glovebox/error.h>
#include <seccomp.h>

/* Allows what any threaded C program needs for memory, time, signals and the descriptors that it
 * already holds, and `calls`. The process can start threads, and no other process. */
bool gb_filter_allow_only(const int *calls, size_t count, gb_error *err);

/* Allows everything but `calls`. */
bool gb_filter_refuse(const int *calls, size_t count, gb_error *err);

/* The same, and the calls in `unsupported` fail with EOPNOTSUPP. */
bool gb_filter_refuse_with_unsupported(const int *calls, size_t count, const int *unsupported,
                                       size_t unsupported_count, gb_error *err);

#endif
