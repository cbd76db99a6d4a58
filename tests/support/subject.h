/* The adapter that a contract suite runs on, named by the program's arguments:
 *
 *   fake  |  executor SOCKET IMAGE_DIGEST  |  door ADDRESS IMAGE_DIGEST CA CERTIFICATE KEY
 *         |  directory PATH  |  volume MOUNT_POINT
 *
 * The last two have a workspace but no execution port. */
#ifndef GB_TESTS_SUPPORT_SUBJECT_H
#define GB_TESTS_SUPPORT_SUBJECT_H

#include "ports/values.h"
#include "support/check.h"

#include <glovebox/fake.h>

#define SUBJECT_OUTPUT_MAX (4 << 20)

/* Fields of a gb_fake_script. */
#define PRINTS(text) .stdout_data = (text), .stdout_size = sizeof(text) - 1
#define COMPLAINS(text) .stderr_data = (text), .stderr_size = sizeof(text) - 1
#define CHANGES(...)                                                                               \
    .files = (const gb_fake_file[]){__VA_ARGS__},                                                  \
    .file_count = sizeof((const gb_fake_file[]){__VA_ARGS__}) / sizeof(gb_fake_file)

/* A command that runs a shell script. The rest says what that does, for the fake to play. */
#define SHELL(source, ...)                                                                         \
    subject_command(&GB_INIT(gb_fake_script, .argv = (const char *[]){"sh", "-ec", source, NULL},  \
                             __VA_ARGS__))

extern struct subject {
    const char *kind, *path, *image_digest;
    gb_execution *port;
    gb_spec spec; /* with a run id of its own for each test */
    gb_handle handle;
    gb_workspace *workspace;
    gb_provenance unrecorded; /* of bytes that the port did not write */
} subject;

/* Exits if the arguments name no adapter. */
void subject_choose(int argc, char **argv);

/* A fresh, empty workspace for each test. */
int subject_open(void **state);
int subject_close(void **state);
#define SUBJECT_TEST(test) cmocka_unit_test_setup_teardown(test, subject_open, subject_close)

gb_command subject_command(const gb_fake_script *script);

/* The result of a command in the subject's sandbox. */
gb_result *subject_execute(gb_command command, const gb_execute_options *options);

/* Changes the workspace behind the port's back, with a SHELL that must succeed. */
void subject_act(gb_command command);

#endif
