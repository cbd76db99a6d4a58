/* Writes a file in a sandbox, runs a command on it and reads the outcome, with no worker between.
 */
#include <glovebox/executor.h>
#include <glovebox/workspace.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool sort_words(gb_execution *port, const gb_handle *sandbox, gb_workspace *files,
                       gb_error *err)
{
    const char *words = "pear\napple\nfig\n";
    gb_command sort = GB_INIT(gb_command, .maximum_output_bytes = 1 << 20,
                              .argv = (const char *[]){"sort", "-o", "sorted", "words", NULL});
    gb_file_info info;
    gb_result *result = NULL;
    if (!gb_workspace_write(files, "words", words, strlen(words), NULL, &info, err) ||
        !gb_execute(port, sandbox, &sort, NULL, &result, err))
        return false;
    if (result->killed_by)
        printf("killed by %s\n", gb_kill_reason_name(result->killed_by));
    else
        printf("exit code %d\n", result->exit_code);
    for (size_t i = 0; i < result->files_changed_count; i++)
        printf("%s %s\n", gb_change_kind_name(result->files_changed[i].change),
               result->files_changed[i].path);
    gb_result_free(result);

    char *sorted = NULL;
    if (!gb_workspace_read(files, "sorted", 1 << 20, &sorted, &info, err))
        return false;
    fputs(sorted, stdout);
    free(sorted);
    return true;
}

static bool use_sandbox(gb_execution *port, const char *image_digest, gb_error *err)
{
    gb_spec spec = GB_INIT(gb_spec, .tenant_id = "example", .run_id = "sort-words",
                           .lease_epoch = 1, .image_digest = image_digest,
                           .limits = {.cpu_millicores = 1000,
                                      .memory_bytes = 256 << 20,
                                      .pids_max = 64,
                                      .workspace_bytes = 64 << 20,
                                      .inodes_max = 1000,
                                      .wall_clock_seconds = 60});
    gb_handle sandbox;
    if (!gb_provision(port, &spec, &sandbox, err))
        return false;
    gb_workspace *files = NULL;
    bool done =
        gb_workspace_open(port, &sandbox, &files, err) && sort_words(port, &sandbox, files, err);
    gb_workspace_free(files);
    gb_error later; /* the first failure is the one to report */
    return gb_destroy(port, &sandbox, done ? err : &later) && done;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: sort_words EXECUTOR_SOCKET IMAGE_DIGEST\n", stderr);
        return 2;
    }
    gb_executor_options where = GB_INIT(gb_executor_options, .socket = argv[1]);
    gb_execution *port = NULL;
    gb_error err;
    bool done = gb_executor_open(&where, &port, &err) && use_sandbox(port, argv[2], &err);
    if (!done)
        fprintf(stderr, "%s: %s\n", gb_status_name(err.status), err.message);
    gb_execution_free(port);
    return done ? 0 : 1;
}
