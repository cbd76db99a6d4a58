#include "base/clock.h"

#include <limits.h>
#include <stdio.h>
#include <time.h>

static int64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int64_t gb_now_ms(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

int64_t gb_wall_ms(void)
{
    return read_clock(CLOCK_REALTIME);
}

int gb_poll_timeout(int64_t deadline)
{
    if (deadline == GB_NEVER)
        return -1;
    int64_t left = deadline - gb_now_ms();
    return left < 0 ? 0 : left > INT_MAX ? INT_MAX : (int)left;
}

bool gb_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline)
{
    struct timespec until = {.tv_sec = deadline / 1000, .tv_nsec = deadline % 1000 * 1000000};
    return pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &until) == 0;
}

const char *gb_timestamp(int64_t wall_ms, char text[GB_TIMESTAMP_SIZE])
{
    time_t seconds = wall_ms / 1000;
    struct tm parts;
    gmtime_r(&seconds, &parts);
    size_t length = strftime(text, GB_TIMESTAMP_SIZE, "%FT%T", &parts);
    snprintf(text + length, GB_TIMESTAMP_SIZE - length, ".%03dZ", (int)(wall_ms % 1000));
    return text;
}
