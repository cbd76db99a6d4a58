#include "ingress/guesses.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/id.h"
#include "base/lock.h"

#include <netinet/in.h>
#include <string.h>

#define SOURCES 64
#define REMEMBERED 16384
#define WRONG_COST_MS 200
#define BURST 30

struct gb_guesses {
    uint64_t salt;
    pthread_mutex_t lock;
    int64_t paid_at[SOURCES];
    /* Fingerprints. A URL never opens again, so a tab that keeps asking for one is not guessing. */
    uint64_t open[REMEMBERED], closed[REMEMBERED];
};

static uint64_t fingerprint(const gb_guesses *guesses, const void *data, size_t size)
{
    GB_AUTO(gb_digest) *digest = gb_digest_new();
    char hex[GB_SHA256_SIZE];
    gb_digest_update(digest, &guesses->salt, sizeof guesses->salt);
    gb_digest_update(digest, data, size);
    gb_digest_finish(digest, hex);
    hex[2 * sizeof(uint64_t)] = '\0';
    return strtoull(hex, NULL, 16);
}

gb_guesses *gb_guesses_new(void)
{
    gb_guesses *guesses = gb_alloc(sizeof *guesses);
    gb_random(&guesses->salt, sizeof guesses->salt);
    pthread_mutex_init(&guesses->lock, NULL);
    fingerprint(guesses, "", 0); /* OpenSSL reads its settings at the first use. */
    return guesses;
}

unsigned gb_guesses_source(const gb_guesses *guesses, const struct sockaddr_storage *peer)
{
    const struct in_addr *four = &((const struct sockaddr_in *)peer)->sin_addr;
    const struct in6_addr *six = &((const struct sockaddr_in6 *)peer)->sin6_addr;
    if (peer->ss_family == AF_INET)
        return fingerprint(guesses, four, sizeof *four) % SOURCES;
    /* One host commonly has a whole /64. */
    return fingerprint(guesses, six, IN6_IS_ADDR_V4MAPPED(six) ? sizeof *six : sizeof *six / 2) %
           SOURCES;
}

gb_refusal gb_guesses_judge(gb_guesses *guesses, unsigned source, const char *label)
{
    uint64_t print = fingerprint(guesses, label, strlen(label));
    GB_LOCKED(&guesses->lock);
    if (guesses->closed[print % REMEMBERED] == print)
        return GB_REFUSAL_UNKNOWN_URL;
    bool has_credit = guesses->paid_at[source] - gb_now_ms() < (int64_t)BURST * WRONG_COST_MS;
    return has_credit || guesses->open[print % REMEMBERED] == print ? GB_REFUSAL_NONE
                                                                    : GB_REFUSAL_GUESSING;
}

void gb_guesses_record(gb_guesses *guesses, unsigned source, const char *label, bool open)
{
    uint64_t print = fingerprint(guesses, label, strlen(label));
    int64_t now = gb_now_ms();
    GB_LOCKED(&guesses->lock);
    uint64_t *known = &guesses->open[print % REMEMBERED];
    if (open) {
        *known = print;
        return;
    }
    guesses->closed[print % REMEMBERED] = print;
    if (*known == print)
        *known = 0;
    else
        guesses->paid_at[source] = GB_MAX(guesses->paid_at[source], now) + WRONG_COST_MS;
}
