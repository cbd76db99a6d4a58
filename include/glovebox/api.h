/* Conventions of the Glovebox C API.
 *
 * A function that can fail returns false and fills its last argument, a gb_error. Its outputs are
 * then untouched. Every *_free function accepts NULL. Running out of memory aborts the process.
 *
 * A struct that starts with `size` may gain fields at its end. Declare it with GB_INIT, and a zero
 * field always means the default. Structs that the library allocates may grow too. All other
 * structs are fixed for good. */
#ifndef GLOVEBOX_API_H
#define GLOVEBOX_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define GB_API extern "C" __attribute__((visibility("default")))
#else
#define GB_API __attribute__((visibility("default")))
#endif

/* gb_command command = GB_INIT(gb_command, .argv = argv); */
#define GB_INIT(type, ...) ((type){.size = sizeof(type), __VA_ARGS__})

#define GB_ID_SIZE 64     /* a tenant, run, environment or artifact id, with its NUL */
#define GB_SHA256_SIZE 65 /* 64 lower-case hex digits and a NUL */

/* Where content came from, which says whether a model may take instructions from it. */
typedef enum gb_trust {
    GB_TRUST_EXTERNAL_UNTRUSTED,
    GB_TRUST_INTERNAL_TOOL,
} gb_trust;

#endif
