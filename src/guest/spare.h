/* The spare: a Python that imports modules while its sandbox waits in the pool, and that becomes
 * the interpreter of the run's first cell. It runs spare.py.
 *
 * It serves only if it was started exactly as that interpreter would be, and before anything else
 * has run. Otherwise it is killed first, so no other process of the run ever meets it. */
#ifndef GB_GUEST_SPARE_H
#define GB_GUEST_SPARE_H

#include "guest/launch.h"

/* No job of the keeper's gets that far. */
#define GB_SPARE_SERIAL (1ULL << 61)

/* All zero is none. */
typedef struct gb_spare {
    pid_t pid;
    int control;   /* the other end of its standard input */
    int output[2]; /* of its stdout and stderr */
    char *identity;
    gb_strings variables;
} gb_spare;

/* `launch` lacks only its arguments. It waits until the modules, which spaces separate, are
 * imported, and appends to `complaint` what went wrong. With no module it only runs a shell, so
 * that the kernel has met the files that most programs start with. */
void gb_spare_start(gb_spare *spare, gb_launch *launch, const char *modules, int64_t deadline,
                    const gb_machine *machine, gb_buffer *complaint);

/* If it can be that interpreter, the caller now owns its process and descriptors. Else it is gone.
 */
bool gb_spare_take(gb_spare *spare, const gb_launch *launch, pid_t *pid, int *control,
                   int output[2]);

/* Kills it and all that it started, and waits. */
void gb_spare_drop(gb_spare *spare);

#endif
