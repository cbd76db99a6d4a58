/* The internal protocol, as the worker reads it. The input is a keeper's answer, and is given to
 * each operation in turn. */
#include "base/digest.h"
#include "base/fd.h"
#include "fuzz/support/frames.h"
#include "fuzz/support/target.h"
#include "ports/values.h"

#include <glovebox/executor.h>
#include <string.h>

#define BYTES_MAX 256
#define ENTRIES_MAX 4

static const gb_handle handle = {"sandbox", "acme", "run", 1, 1, 600000};
static bytes answer;
static int peer = -1;

int __wrap_gb_unix_connect(int directory, const char *name);
int __wrap_gb_unix_connect(int directory, const char *name)
{
    (void)directory, (void)name;
    gb_close(&peer);
    return socket_saying(answer, SOCK_STREAM, &peer);
}

static void check_path(const char *path)
{
    REQUIRE(*path && strcmp(path, ".") != 0);
    REQUIRE_OK(gb_path_check(path, strlen(path), &err));
}

static void check_decision(void *unused, const gb_egress_decision *decision)
{
    (void)unused;
    REQUIRE(is_one_line(decision->host) && is_one_line(decision->address) &&
            is_one_line(decision->reason));
}

static char *reply_over_bridge(void *unused, gb_bridge_call *call, const char *line, size_t size)
{
    (void)unused, (void)call;
    return gb_copy_bytes(line, size);
}

static void execute(gb_execution *port)
{
    gb_command command =
        GB_INIT(gb_command, .argv = (const char *[]){"cat", NULL}, .stdin_data = "input",
                .stdin_size = 5, .maximum_output_bytes = BYTES_MAX);
    gb_execute_options options =
        GB_INIT(gb_execute_options, .on_egress = check_decision, .on_bridge = reply_over_bridge,
                .bridge = &(gb_bridge_endpoint){.token = "token"});
    GB_AUTO(gb_result) *result = NULL;
    gb_error failure = {0};
    if (!gb_execute(port, &handle, &command, &options, &result, &failure)) {
        REQUIRE(failure.status != GB_OK);
        return;
    }
    REQUIRE(result->standard_output.length + result->standard_error.length <= BYTES_MAX);
    REQUIRE(result->killed_by ? result->exit_code == -1 && gb_kill_reason_name(result->killed_by)
                              : result->exit_code >= 0 && result->exit_code <= UINT8_MAX);
    for (size_t i = 0; i < result->files_changed_count; i++) {
        const gb_file_change *file = &result->files_changed[i];
        check_path(file->path);
        REQUIRE(gb_change_kind_name(file->change) &&
                (!*file->sha256 || gb_is_sha256(file->sha256)));
    }
}

static void check_info(const gb_file_info *info)
{
    REQUIRE(gb_provenance_name(info->provenance) && info->mode <= 07777);
    REQUIRE(gb_is_sha256(info->sha256));
}

static void use_files(gb_workspace *workspace)
{
    gb_error ignored;
    char resolved[GB_PATH_SIZE];
    if (gb_workspace_resolve(workspace, "a", 1, resolved, &ignored) &&
        strcmp(resolved, GB_WORKSPACE_ROOT) != 0)
        check_path(resolved + sizeof GB_WORKSPACE_ROOT);

    GB_AUTO(gb_listing) *listing = NULL;
    gb_workspace_list(workspace, "", true, ENTRIES_MAX, &listing, &ignored);
    for (size_t i = 0; listing && i < listing->count; i++) {
        check_path(listing->entries[i].path);
        REQUIRE(i < ENTRIES_MAX && gb_entry_kind_name(listing->entries[i].kind));
    }

    gb_file_info info;
    GB_AUTO_FREE char *content = NULL;
    if (gb_workspace_read(workspace, "a", BYTES_MAX, &content, &info, &ignored)) {
        check_info(&info);
        /* Callers take the size for the length of the bytes. */
        REQUIRE(info.size_bytes <= BYTES_MAX && content[info.size_bytes] == '\0');
    }
    if (gb_workspace_write(workspace, "a", "text", 4, NULL, &info, &ignored)) {
        check_info(&info);
        REQUIRE(info.size_bytes == 4);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    answer = (bytes){data, size};
    GB_AUTO_FREE char *socket = gb_format("%s/execd.sock", scratch_directory());
    GB_AUTO(gb_execution) *port = NULL;
    GB_AUTO(gb_workspace) *workspace = NULL;
    REQUIRE_OK(gb_executor_open(&GB_INIT(gb_executor_options, .socket = socket), &port, &err) &&
               gb_workspace_open(port, &handle, &workspace, &err));
    gb_close(&peer);
    int descriptors = count_descriptors();
    execute(port);
    use_files(workspace);
    gb_close(&peer);
    REQUIRE(count_descriptors() == descriptors);
    return 0;
}
