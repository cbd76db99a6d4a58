#include "fuzz/support/worker.h"

#include "base/fd.h"
#include "confine/filter.h"
#include "fuzz/support/target.h"
#include "worker/calls/tool.h"
#include "worker/operations/runs.h"
#include "worker/startup.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define USES_MAX 100

static const gb_principal principal = {"acme", "", GB_SCOPES_DEFAULT - GB_SCOPE_HTTP_FETCH};
static stage current;
static gb_config *config;
static gb_run run;
static char artifact_id[GB_ID_SIZE];

/* The process keeps its user, since libFuzzer goes on writing files. */
bool __wrap_gb_become(uid_t uid, gid_t gid, gb_error *err);
bool __wrap_gb_become(uid_t uid, gid_t gid, gb_error *err)
{
    (void)uid, (void)gid, (void)err;
    return true;
}

/* A sanitizer starts a program to name the lines of a report, so sockets are refused instead. */
bool __real_gb_filter_refuse(const int *calls, size_t count, gb_error *err);
bool __wrap_gb_filter_refuse(const int *calls, size_t count, gb_error *err);
bool __wrap_gb_filter_refuse(const int *calls, size_t count, gb_error *err)
{
    static bool filtered;
    (void)calls, (void)count;
    filtered = filtered || __real_gb_filter_refuse((int[]){SCMP_SYS(socket)}, 1, err);
    return filtered;
}

static json_t *call_tool(const char *name, const char *arguments)
{
    json_auto_t *parsed = json_loads(arguments, 0, NULL);
    json_t *result = NULL;
    REQUIRE_OK(gb_tool_call(current.worker, &current.caller, name, parsed, &result, &err));
    return result;
}

static void start_run(void)
{
    json_auto_t *settings = json_pack("{s:i}", "lease_seconds", 3600);
    REQUIRE_OK(gb_run_start(current.worker, &principal, settings, NULL, &run, &err));
    json_decref(call_tool("workspace.write_text", "{\"path\":\"a.txt\",\"content\":\"a\\nb\\n\"}"));
    json_auto_t *exported = call_tool("artifact.export", "{\"path\":\"a.txt\"}");
    GB_SET_STRING(artifact_id, gb_member_text(exported, "artifact_id"));
}

static void set_up(void)
{
    GB_AUTO_FREE char *calls = gb_format("bridge.max_calls=%d", BRIDGE_CALLS_MAX);
    const char *settings[] = {"sandbox.mechanism=fake", calls, NULL};
    current.caller = (gb_caller){&principal, run.id, .details = json_object()};
    REQUIRE_OK(gb_config_load("/dev/null", settings, &config, &err) &&
               gb_cancel_new(&current.caller.cancel, &err));
}

const stage *the_stage(void)
{
    static unsigned uses;
    if (uses++ % USES_MAX)
        return &current;
    if (!config)
        set_up();
    gb_worker_free(GB_TAKE(current.worker));
    GB_AUTO_FREE char *path = gb_format("%s/worker", scratch_directory());
    remove_tree(path);
    REQUIRE(mkdir(path, 0700) == 0);
    GB_AUTO_CLOSE int directory = open(path, O_RDONLY | O_CLOEXEC);
    REQUIRE_OK(gb_worker_open(config, directory, &current.worker, &err));
    start_run();
    return &current;
}

void fill_in(const void *data, size_t size, const char *marker, const char *value, gb_buffer *text)
{
    const char *rest = size ? data : "", *end = rest + size;
    for (const char *at; (at = memmem(rest, (size_t)(end - rest), marker, strlen(marker)));) {
        gb_buffer_append(text, rest, (size_t)(at - rest));
        gb_buffer_append_text(text, value);
        rest = at + strlen(marker);
    }
    gb_buffer_append(text, rest, (size_t)(end - rest));
}

void fill_in_ids(const uint8_t *data, size_t size, gb_buffer *text)
{
    GB_AUTO_BUFFER half = {0};
    fill_in(data, size, "$RUN", run.id, &half);
    fill_in(half.data, half.length, "$ARTIFACT", artifact_id, text);
}

void check_json(const json_t *value)
{
    GB_AUTO_BUFFER text = {0};
    gb_json_append(&text, value);
    json_auto_t *again = NULL;
    REQUIRE_OK(gb_json_parse(text.data, text.length, &again, &err));
    REQUIRE(json_equal(value, again));
}

void check_failure(json_t *failure)
{
    json_t *error = json_object_get(failure, "error");
    const char *code = gb_member_text(error, "code"), *message = gb_member_text(error, "message");
    REQUIRE(code && message && *message && json_is_boolean(json_object_get(error, "retryable")));
    if (strcmp(code, "internal") == 0 || strcmp(code, "store_unavailable") == 0 ||
        strcmp(code, "outcome_unknown") == 0)
        broken(message, __FILE__, __LINE__);
}
