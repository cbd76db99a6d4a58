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

/* The same, with rules of the caller's own, which it adds as libseccomp's functions do. They share
 * the one filter because gVisor spends half a millisecond on each filter at each fork. */
bool gb_filter_refuse_and(const int *calls, size_t count, int (*add_more)(scmp_filter_ctx filter),
                          gb_error *err);

/* The same, for the calls that are refused to all code inside a sandbox. */
bool gb_filter_sandbox(int (*add_more)(scmp_filter_ctx filter), gb_error *err);

/* Rules for gVisor, which stores no extended attributes on the host's files. Asked for one, it
 * gives errors that `ls -l` prints, where "not supported" is what every program passes over. */
int gb_filter_add_no_attributes(scmp_filter_ctx filter);

#endif
