/* The main function of a fuzz target that is built without libFuzzer. */
#include "base/fd.h"
#include "fuzz/support/target.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>

static void replay(const char *path)
{
    GB_AUTO_BUFFER input = {0};
    fprintf(stderr, "%s\n", path);
    REQUIRE(gb_read_file(AT_FDCWD, path, 1 << 24, &input));
    /* With no NUL after it, so that a sanitizer sees a read past the end. */
    GB_AUTO_FREE uint8_t *exact = gb_alloc(input.length);
    if (input.length)
        memcpy(exact, input.data, input.length);
    LLVMFuzzerTestOneInput(exact, input.length);
}

int main(int argc, char **argv)
{
    /* Absolute, since a target may change its directory. */
    GB_AUTO_FREE char *directory = argc == 2 ? realpath(argv[1], NULL) : NULL;
    GB_AUTO_FREE char *pattern = directory ? gb_format("%s/*", directory) : NULL;
    glob_t found;
    if (!pattern || glob(pattern, 0, NULL, &found) != 0) {
        fprintf(stderr, "usage: %s DIRECTORY_OF_INPUTS\n", argv[0]);
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < found.gl_pathc; i++)
        replay(found.gl_pathv[i]);
    globfree(&found);
    return EXIT_SUCCESS;
}
