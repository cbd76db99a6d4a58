/* What every fuzz target shares. A target gets any bytes, and aborts if an invariant breaks. */
#ifndef GB_TESTS_FUZZ_SUPPORT_TARGET_H
#define GB_TESTS_FUZZ_SUPPORT_TARGET_H

#include "base/buffer.h"
#include "egress/screen.h"

#include <glovebox/error.h>

#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(invariant) ((invariant) ? (void)0 : broken(#invariant, __FILE__, __LINE__))

/* `call` names the error as &err. */
#define REQUIRE_OK(call)                                                                           \
    do {                                                                                           \
        gb_error err = {0};                                                                        \
        if (!(call))                                                                               \
            broken(err.message, __FILE__, __LINE__);                                               \
    } while (0)

_Noreturn void broken(const char *invariant, const char *file, int line);

bool same_bytes(const gb_buffer *one, const gb_buffer *other);

/* No control character, so that a terminal or a log shows it as one line. */
bool is_one_line(const char *text);

/* A directory of this process's own, which is removed when it exits. */
const char *scratch_directory(void);
void remove_tree(const char *path);

/* The number of open descriptors among the first few hundred. */
int count_descriptors(void);

/* Puts the bytes through a screen, `step` at a time, and gives its last word. `passed` gets all
 * that a relay would have sent on. */
gb_screening run_screen(gb_screen screen, const void *data, size_t size, size_t step,
                        gb_buffer *passed);

#endif
