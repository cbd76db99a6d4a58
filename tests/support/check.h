/* cmocka, with assertions that show a gb_error. */
#ifndef GB_TESTS_SUPPORT_CHECK_H
#define GB_TESTS_SUPPORT_CHECK_H

#include <glovebox/error.h>

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* `call` names the error as &err:  ASSERT_OK(gb_destroy(port, &handle, &err)); */
#define ASSERT_OK(call)                                                                            \
    do {                                                                                           \
        gb_error err = {0};                                                                        \
        if (!(call))                                                                               \
            fail_for_error(#call, &err, __FILE__, __LINE__);                                       \
    } while (0)

/* The call must fail with `expected`, and a message that holds `words`. */
#define ASSERT_FAILS(call, expected, words)                                                        \
    do {                                                                                           \
        gb_error err = {0};                                                                        \
        if ((call) || !error_matches(&err, expected, words))                                       \
            fail_for_error(#call, &err, __FILE__, __LINE__);                                       \
    } while (0)

bool error_matches(const gb_error *err, gb_status expected, const char *words);
_Noreturn void fail_for_error(const char *call, const gb_error *err, const char *file, int line);

#endif
