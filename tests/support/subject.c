#include "support/subject.h"

#include "base/id.h"
#include "support/volume.h"

#include <glovebox/executor.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define ANY_DIGEST "sha256:0000000000000000000000000000000000000000000000000000000000000000"

struct subject subject;
static char **credential;

static const struct {
    const char *name;
    int operands;
} kinds[] = {{"fake", 0}, {"executor", 2}, {"door", 5}, {"directory", 1}, {"volume", 1}};

static bool is(const char *kind)
{
    return strcmp(subject.kind, kind) == 0;
}

void subject_choose(int argc, char **argv)
{
    subject.kind = argc > 1 ? argv[1] : "";
    subject.path = argc > 2 ? argv[2] : NULL;
    subject.image_digest = argc > 3 ? argv[3] : ANY_DIGEST;
    subject.unrecorded = is("directory") ? GB_PROVENANCE_UNKNOWN : GB_PROVENANCE_SANDBOX_WRITTEN;
    credential = argv + GB_MIN(argc, 4);
    for (size_t i = 0; i < GB_COUNT(kinds); i++)
        if (is(kinds[i].name) && argc == 2 + kinds[i].operands)
            return;
    fputs("tests/support/subject.h says which arguments name an adapter\n", stderr);
    exit(2);
}

static void open_executor(void)
{
    gb_executor_identity *identity = NULL;
    if (is("door"))
        ASSERT_OK(gb_executor_identity_load(credential[0], credential[1], credential[2], &identity,
                                            &err));
    gb_executor_options options =
        GB_INIT(gb_executor_options, .socket = identity ? NULL : subject.path,
                .address = identity ? subject.path : NULL, .identity = identity);
    ASSERT_OK(gb_executor_open(&options, &subject.port, &err));
    gb_executor_identity_free(identity);
}

static void open_sandbox(void)
{
    static char run_id[GB_ID_SIZE];
    gb_new_id(run_id);
    subject.spec = GB_INIT(gb_spec, .tenant_id = "acme", .run_id = run_id, .lease_epoch = 2,
                           .image_digest = subject.image_digest,
                           .limits = {2000, 512 << 20, 128, TEST_VOLUME_BYTES, 4096, 120});
    if (is("fake"))
        ASSERT_OK(gb_fake_open(&subject.port, &err));
    else
        open_executor();
    ASSERT_OK(gb_provision(subject.port, &subject.spec, &subject.handle, &err));
    ASSERT_OK(gb_workspace_open(subject.port, &subject.handle, &subject.workspace, &err));
}

int subject_open(void **state)
{
    (void)state;
    if (is("volume")) {
        subject.workspace = open_test_volume(subject.path, 4096);
    } else if (is("directory")) {
        assert_int_equal(chdir(subject.path), 0);
        run_shell("rm -rf workspace tmp; mkdir workspace tmp");
        assert_int_equal(chdir("workspace"), 0);
        ASSERT_OK(gb_workspace_open_directory(".", &subject.workspace, &err));
    } else {
        open_sandbox();
    }
    return 0;
}

int subject_close(void **state)
{
    (void)state;
    gb_workspace_free(GB_TAKE(subject.workspace));
    if (subject.port)
        ASSERT_OK(gb_destroy(subject.port, &subject.handle, &err));
    gb_execution_free(GB_TAKE(subject.port));
    return 0;
}

gb_command subject_command(const gb_fake_script *script)
{
    if (is("fake"))
        ASSERT_OK(gb_fake_add_script(subject.port, script, &err));
    return GB_INIT(gb_command, .argv = script->argv, .maximum_output_bytes = SUBJECT_OUTPUT_MAX);
}

gb_result *subject_execute(gb_command command, const gb_execute_options *options)
{
    gb_result *result = NULL;
    ASSERT_OK(gb_execute(subject.port, &subject.handle, &command, options, &result, &err));
    return result;
}

void subject_act(gb_command command)
{
    if (!subject.port) {
        run_shell(command.argv[2]);
        return;
    }
    GB_AUTO(gb_result) *result = subject_execute(command, NULL);
    if (result->exit_code != 0)
        fail_msg("exit code %d: %s", result->exit_code, result->standard_error.data);
}
