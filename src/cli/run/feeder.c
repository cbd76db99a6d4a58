#include "cli/run/feeder.h"

#include "base/error.h"
#include "cli/runs.h"

#include <errno.h>
#include <glovebox/cancel.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

struct gb_feeder {
    gb_client *client;
    gb_cancel *stop;
    char run_id[GB_ID_SIZE];
    pthread_t thread;
    gb_error failure;
};

/* These mean that the command has ended, or reads no further. */
static bool is_unwanted(gb_status status)
{
    return status == GB_NOT_FOUND || status == GB_RUN_NOT_ACTIVE || status == GB_OUTCOME_UNKNOWN;
}

static bool give_up(void *context, gb_error *err)
{
    (void)context;
    return GB_FAIL(err, GB_RUN_NOT_ACTIVE, "the command has ended");
}

static bool produce(void *context, void *data, size_t capacity, size_t *size, gb_error *err)
{
    const gb_feeder *feeder = context;
    struct pollfd watched[] = {
        {.fd = STDIN_FILENO, .events = POLLIN},
        {.fd = gb_cancel_fd(feeder->stop), .events = POLLIN},
    };
    ssize_t got;
    do {
        if (poll(watched, GB_COUNT(watched), -1) > 0 && watched[1].revents)
            return give_up(context, err);
        got = read(STDIN_FILENO, data, capacity);
    } while (got < 0 && (errno == EAGAIN || errno == EINTR));
    *size = (size_t)got;
    return got >= 0 || GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot read it");
}

static void *feed(void *context)
{
    gb_feeder *feeder = context;
    GB_AUTO_FREE char *target = gb_run_target(feeder->run_id, "stdin");
    const gb_request request = {"PUT", target, .context = feeder, .produce = produce,
                                .upload_size = GB_UNKNOWN_SIZE};
    gb_error err = {0};
    if (!gb_client_send(feeder->client, &request, NULL, &err) && !is_unwanted(err.status)) {
        feeder->failure = err;
        gb_client_act_on_run(feeder->client, feeder->run_id, "interrupt", &err);
    }
    return NULL;
}

static void gb_feeder_free(gb_feeder *feeder)
{
    if (!feeder)
        return;
    gb_client_free(feeder->client);
    gb_cancel_free(feeder->stop);
    free(feeder);
}
GB_DEFINE_AUTO(gb_feeder)

bool gb_feeder_start(const gb_client *client, const char *run_id, gb_feeder **feeder, gb_error *err)
{
    GB_AUTO(gb_feeder) *started = gb_alloc(sizeof *started);
    GB_SET_STRING(started->run_id, run_id);
    if (!gb_client_duplicate(client, &started->client, err) || !gb_cancel_new(&started->stop, err))
        return false;
    gb_client_set_watch(started->client,
                        &(gb_client_watch){gb_cancel_fd(started->stop), give_up, NULL});
    errno = pthread_create(&started->thread, NULL, feed, started);
    if (errno)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start a thread for stdin");
    *feeder = GB_TAKE(started);
    return true;
}

bool gb_feeder_stop(gb_feeder *feeder, gb_error *err)
{
    if (!feeder)
        return true;
    GB_AUTO(gb_feeder) *stopped = feeder;
    gb_cancel_fire(stopped->stop);
    pthread_join(stopped->thread, NULL);
    return stopped->failure.status == GB_OK ||
           GB_FAIL(err, stopped->failure.status, "cannot pass on stdin: %s",
                   stopped->failure.message);
}
