#include "support/check.h"

#include <stdlib.h>
#include <string.h>

bool error_matches(const gb_error *err, gb_status expected, const char *words)
{
    return err->status == expected && strstr(err->message, words);
}

void fail_for_error(const char *call, const gb_error *err, const char *file, int line)
{
    print_error("%s gave %s: %s\n", call, gb_status_name(err->status), err->message);
    _fail(file, line);
    abort();
}
