#include "execd/trial.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "execd/sandbox.h"

#include <poll.h>

static bool boot(gb_sandbox *sandbox, gb_error *err)
{
    int64_t deadline = gb_now_ms() + (int64_t)sandbox->host->config->start_budget_seconds * 1000;
    bool going = gb_sandbox_build(sandbox, err);
    while (going && !sandbox->booted)
        going = gb_wait_fd(sandbox->requests, POLLIN, deadline)
                    ? gb_sandbox_answer(sandbox, err)
                    : GB_FAIL(err, GB_INTERNAL, "sandbox.start_budget_seconds ran out");
    /* Only a guest that runs can find that the image's project does not fit. */
    return going || err->status == GB_EXECUTION_REJECTED;
}

bool gb_trial_boot(gb_host *host, bool allows_root, gb_error *err)
{
    GB_AUTO_FREE char *digest = NULL;
    int image;
    if (!gb_host_default_image(host, &digest, err) ||
        !gb_host_open_image(host, digest, &image, err))
        return false;
    gb_sandbox sandbox;
    gb_error leftover;
    bool survivors;
    gb_sandbox_init(&sandbox, host, image, &host->config->limits);
    sandbox.root = allows_root && host->mechanism->has_root;
    bool booted = boot(&sandbox, err);
    if (!gb_sandbox_tear_down(&sandbox, &survivors, booted ? err : &leftover) && booted)
        return false;
    return booted || GB_WRAP(err, "a trial sandbox%s did not boot on %s",
                             sandbox.root ? " with root, which policy.root allows," : "",
                             gb_mechanism_names[host->config->mechanism]);
}
