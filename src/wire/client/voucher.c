#include "wire/client/voucher.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "base/lock.h"

#include <string.h>

#define PATIENCE_MS 5000
#define ASKING_MS 2000
#define PERIOD_MIN_MS 50

struct gb_voucher {
    const gb_client *client;
    gb_executor_options options;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    pthread_t thread;
    bool started, stopping;
    int64_t period_ms;
    gb_handle *handles;
    size_t count;
};

static void forget(gb_voucher *voucher, const char *environment_id)
{
    GB_LOCKED(&voucher->mutex);
    for (size_t i = 0; environment_id && i < voucher->count; i++)
        if (strcmp(voucher->handles[i].environment_id, environment_id) == 0)
            voucher->handles[i--] = voucher->handles[--voucher->count];
}

/* A failure needs no handling: the next round tries again, and silence ends in a reaping. */
static void vouch(gb_voucher *voucher, const gb_handle *handles, size_t count)
{
    const gb_executor_options *options = &voucher->options;
    json_t *request = json_pack("{s:[], s:[]}", "current", "stale");
    /* Slow answers, as from a stalled database, must not make the whole round late. */
    int64_t ask_until = gb_now_ms() + ASKING_MS;
    for (size_t i = 0; i < count; i++) {
        bool current = !options->lease_is_current || gb_now_ms() > ask_until ||
                       options->lease_is_current(options->context, &handles[i]);
        json_array_append_new(json_object_get(request, current ? "current" : "stale"),
                              json_string(handles[i].environment_id));
    }
    json_auto_t *reply = NULL;
    gb_error ignored;
    if (!gb_client_ask(voucher->client, "vouch", request, PATIENCE_MS, &reply, &ignored))
        return;
    json_t *gone = json_object_get(reply, "gone");
    for (size_t i = 0; i < json_array_size(gone); i++)
        forget(voucher, gb_json_string(json_array_get(gone, i)));
}

/* Waits one period, and copies the handles. False once it should stop. */
static bool next_round(gb_voucher *voucher, gb_handle **handles, size_t *count)
{
    GB_LOCKED(&voucher->mutex);
    int64_t start = gb_now_ms();
    while (!voucher->stopping &&
           gb_wait_until(&voucher->changed, &voucher->mutex, start + voucher->period_ms))
        continue;
    *count = voucher->count;
    *handles = (gb_handle *)gb_copy_bytes(voucher->handles, *count * sizeof **handles);
    return !voucher->stopping;
}

static void *keep_vouching(void *voucher)
{
    for (;;) {
        GB_AUTO_FREE gb_handle *handles = NULL;
        size_t count;
        if (!next_round(voucher, &handles, &count))
            return NULL;
        if (count)
            vouch(voucher, handles, count);
    }
}

gb_voucher *gb_voucher_new(const gb_client *client, const gb_executor_options *options)
{
    gb_voucher *voucher = gb_alloc(sizeof *voucher);
    voucher->client = client;
    voucher->options = *options;
    pthread_mutex_init(&voucher->mutex, NULL);
    pthread_cond_init(&voucher->changed, NULL);
    return voucher;
}

bool gb_voucher_add(gb_voucher *voucher, const gb_handle *handle, int64_t period_ms, gb_error *err)
{
    GB_LOCKED(&voucher->mutex);
    period_ms = GB_MAX(period_ms, PERIOD_MIN_MS);
    if (period_ms < voucher->period_ms)
        pthread_cond_signal(&voucher->changed);
    voucher->period_ms = period_ms;
    if (!voucher->started && pthread_create(&voucher->thread, NULL, keep_vouching, voucher) != 0)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "cannot start a thread: try again");
    voucher->started = true;
    voucher->handles = gb_resize(voucher->handles, voucher->count + 1, sizeof *handle);
    voucher->handles[voucher->count++] = *handle;
    return true;
}

void gb_voucher_forget(gb_voucher *voucher, const gb_handle *handle)
{
    forget(voucher, handle->environment_id);
}

void gb_voucher_free(gb_voucher *voucher)
{
    pthread_mutex_lock(&voucher->mutex);
    voucher->stopping = true;
    pthread_cond_signal(&voucher->changed);
    pthread_mutex_unlock(&voucher->mutex);
    if (voucher->started)
        pthread_join(voucher->thread, NULL);
    pthread_cond_destroy(&voucher->changed);
    pthread_mutex_destroy(&voucher->mutex);
    free(voucher->handles);
    free(voucher);
}
