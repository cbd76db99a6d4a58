#include "worker/common/ticker.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "ports/values.h"

#include <errno.h>
#include <poll.h>

struct gb_ticker {
    int64_t interval_ms;
    void (*tick)(void *context);
    void *context;
    gb_cancel *stop;
    pthread_t thread;
};

static void *keep_ticking(void *argument)
{
    const gb_ticker *ticker = argument;
    do
        ticker->tick(ticker->context);
    while (!gb_wait_fd(gb_cancel_fd(ticker->stop), POLLIN, gb_now_ms() + ticker->interval_ms));
    return NULL;
}

bool gb_ticker_start(int64_t interval_ms, void (*tick)(void *context), void *context,
                     gb_ticker **ticker, gb_error *err)
{
    GB_AUTO(gb_cancel) *stop = NULL;
    if (!gb_cancel_new(&stop, err))
        return false;
    GB_AUTO_FREE gb_ticker *made = gb_alloc(sizeof *made);
    *made = (gb_ticker){interval_ms, tick, context, .stop = stop};
    errno = pthread_create(&made->thread, NULL, keep_ticking, made);
    if (errno)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot start a thread");
    stop = NULL;
    *ticker = GB_TAKE(made);
    return true;
}

void gb_ticker_free(gb_ticker *ticker)
{
    if (!ticker)
        return;
    gb_cancel_fire(ticker->stop);
    pthread_join(ticker->thread, NULL);
    gb_cancel_free(ticker->stop);
    free(ticker);
}
