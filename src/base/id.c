#include "base/id.h"

#include "base/digest.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#define LOWER_AND_DIGITS "abcdefghijklmnopqrstuvwxyz0123456789"
#define NS_PER_MS 1000000

void gb_random(void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = getrandom((char *)data + done, size - done, 0);
        if (got > 0)
            done += (size_t)got;
        else if (errno != EINTR)
            abort();
    }
}

void gb_new_id(char id[GB_ID_SIZE])
{
    uint8_t bytes[16];
    gb_random(bytes, sizeof bytes);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / NS_PER_MS;
    uint64_t fraction = (uint64_t)now.tv_nsec % NS_PER_MS * 4096 / NS_PER_MS;
    uint64_t head = ms << 16 | 0x7000 /* version */ | fraction;
    for (int i = 0; i < 8; i++)
        bytes[i] = (uint8_t)(head >> (56 - 8 * i));
    bytes[8] = 0x80 | (bytes[8] & 0x3f); /* variant */
    char hex[2 * sizeof bytes + 1];
    gb_hex(bytes, sizeof bytes, hex);
    snprintf(id, GB_ID_SIZE, "%.8s-%.4s-%.4s-%.4s-%.12s", hex, hex + 8, hex + 12, hex + 16,
             hex + 20);
}

static bool is_made_of(const char *text, const char *alphabet)
{
    size_t length = text ? strspn(text, alphabet) : 0;
    return length > 0 && length < GB_ID_SIZE && !text[length];
}

bool gb_is_id(const char *text)
{
    return is_made_of(text, LOWER_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZ_-");
}

bool gb_is_tenant(const char *text)
{
    return is_made_of(text, LOWER_AND_DIGITS "_-") && text[0] != '_' && text[0] != '-';
}
