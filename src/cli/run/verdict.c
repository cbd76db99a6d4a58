#include "cli/run/verdict.h"

#include "base/error.h"
#include "base/text.h"
#include "cli/listing.h"
#include "cli/run/allow.h"
#include "cli/runs.h"
#include "config/config.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static gb_kill_reason reason_named(const char *name)
{
    for (gb_kill_reason reason = GB_KILL_TIMEOUT; gb_kill_reason_name(reason); reason++)
        if (strcmp(name, gb_kill_reason_name(reason)) == 0)
            return reason;
    return GB_NOT_KILLED;
}

static char *explain(const gb_job *job, const gb_call_settings *settings, gb_kill_reason reason)
{
    GB_AUTO_FREE char *memory = gb_format_size(gb_job_limit(job, "memory_bytes"));
    GB_AUTO_FREE char *disk = gb_format_size(gb_job_limit(job, "workspace_bytes"));
    switch (reason) {
    case GB_KILL_TIMEOUT:
        return gb_format("the command was still running after %" PRIu64 " s; raise --timeout",
                         settings->timeout_seconds ? settings->timeout_seconds
                                                   : gb_job_limit(job, "wall_clock_seconds"));
    case GB_KILL_MEMORY:
        return gb_format("the command needed more than %s; raise --memory", memory);
    case GB_KILL_OUTPUT_LIMIT:
        return gb_format("the command printed more than %s; write to a file and use --out",
                         settings->collect ? "--json can hold" : "the server passes on");
    case GB_KILL_PIDS:
        return gb_format("the command had more than %" PRIu64 " processes and threads; raise "
                         "sandbox.limits.pids_max in the server's --config",
                         gb_job_limit(job, "pids_max"));
    case GB_KILL_DISK:
        return gb_format("the command filled the %s or %" PRIu64 " files of its volume; raise "
                         "sandbox.limits.workspace_bytes or inodes_max in the server's --config",
                         disk, gb_job_limit(job, "inodes_max"));
    case GB_KILL_CANCELLED:
        return gb_copy_string(job->signal ? "interrupted"
                                          : "another client cancelled or interrupted the run");
    case GB_KILL_EXPIRED:
        return gb_copy_string("the sandbox reached the end of its life; raise "
                              "sandbox.hard_cap_seconds in the server's --config");
    case GB_KILL_SERVICE_SHUTDOWN:
        return gb_copy_string("the server is stopping, or its host ran short of memory or disk; "
                              "try again later");
    default:
        return gb_copy_string("only a later version of glovebox knows this reason");
    }
}

bool gb_verdict_has_words(const json_t *result)
{
    return !json_is_null(json_object_get(result, "killed_by")) ||
           json_array_size(json_object_get(result, "egress_refused")) ||
           json_array_size(json_object_get(result, "sandbox_events"));
}

bool gb_verdict(const gb_job *job, const gb_call_settings *settings, const json_t *result,
                int *exit_code, gb_error *err)
{
    gb_print_refusals(result);
    const char *killed_by = gb_json_string(json_object_get(result, "killed_by"));
    gb_print_sandbox_events(result, killed_by);
    if (killed_by) {
        gb_kill_reason reason = reason_named(killed_by);
        GB_AUTO_FREE char *shown = gb_printable(killed_by);
        GB_AUTO_FREE char *why = explain(job, settings, reason);
        fprintf(stderr, "glovebox: killed (%.40s): %s\n", shown, why);
        *exit_code = reason == GB_KILL_TIMEOUT ? GB_EXIT_TIMEOUT : GB_EXIT_KILLED;
        return true;
    }
    const json_t *code = json_object_get(result, "exit_code");
    json_int_t status = json_integer_value(code);
    if (!json_is_integer(code) || status < 0 || status > UINT8_MAX)
        return GB_FAIL(err, GB_OUTCOME_UNKNOWN, "the server's result holds no exit code");
    *exit_code = (int)status;
    return true;
}
