#include "egress/address.h"

#include "base/memory.h"

#include <glovebox/egress.h>

#include <arpa/inet.h>
#include <string.h>

typedef struct range {
    uint8_t first[16];
    unsigned bits;
} range;

static const range denied_v4[] = {
    {{0}, 8},          /* this network */
    {{10}, 8},         /* private */
    {{100, 64}, 10},   /* carrier-grade NAT */
    {{127}, 8},        /* loopback */
    {{169, 254}, 16},  /* link-local, where clouds serve an instance's credentials */
    {{172, 16}, 12},   /* private */
    {{192, 0, 0}, 24}, /* protocol assignments */
    {{192, 168}, 16},  /* private */
    {{198, 18}, 15},   /* benchmarking */
    {{224}, 4},        /* multicast */
    {{240}, 4},        /* reserved, and broadcast */
};

static const range denied_v6[] = {
    {{0}, 96},                         /* unspecified, loopback and IPv4-compatible */
    {{0, 0x64, 0xff, 0x9b, 0, 1}, 48}, /* a site's own NAT64, whose layout is unknown */
    {{0xfc}, 7},                       /* unique local */
    {{0xfe, 0x80}, 10},                /* link-local */
    {{0xfe, 0xc0}, 10},                /* site-local */
    {{0xff}, 8},                       /* multicast */
};

/* The part of those that is this host, its link or nobody in particular. */
static const range local_v4[] = {{{0}, 8}, {{127}, 8}, {{169, 254}, 16}, {{224}, 3}};
static const range local_v6[] = {
    {{0}, 96}, {{0, 0x64, 0xff, 0x9b, 0, 1}, 48}, {{0xfe, 0x80}, 10}, {{0xff}, 8}};

/* In each, an IPv4 address follows the prefix. */
static const range wrappers[] = {
    {{[10] = 0xff, 0xff}, 96},   /* IPv4-mapped */
    {{0, 0x64, 0xff, 0x9b}, 96}, /* NAT64 */
    {{0x20, 0x02}, 16},          /* 6to4 */
};

static const range *find(const range *ranges, size_t count, const uint8_t *bytes)
{
    for (const range *r = ranges; r < ranges + count; r++) {
        unsigned whole = r->bits / 8, rest = r->bits % 8;
        if (memcmp(bytes, r->first, whole) == 0 &&
            (rest == 0 || (bytes[whole] ^ r->first[whole]) >> (8 - rest) == 0))
            return r;
    }
    return NULL;
}

static bool is_in(const gb_address *address, const range *v4, size_t v4_count, const range *v6,
                  size_t v6_count)
{
    if (address->any.sa_family == AF_INET)
        return find(v4, v4_count, (const uint8_t *)&address->v4.sin_addr);
    if (address->any.sa_family != AF_INET6)
        return true;
    const uint8_t *bytes = address->v6.sin6_addr.s6_addr;
    const range *wrapper = find(wrappers, GB_COUNT(wrappers), bytes);
    return wrapper ? find(v4, v4_count, bytes + wrapper->bits / 8) : find(v6, v6_count, bytes);
}

bool gb_address_denied(const gb_address *address)
{
    return is_in(address, denied_v4, GB_COUNT(denied_v4), denied_v6, GB_COUNT(denied_v6));
}

bool gb_address_is_local(const gb_address *address)
{
    return is_in(address, local_v4, GB_COUNT(local_v4), local_v6, GB_COUNT(local_v6));
}

bool gb_egress_address_allowed(const char *text)
{
    gb_address address = {.v6 = {0}};
    if (inet_pton(AF_INET, text, &address.v4.sin_addr) == 1)
        address.any.sa_family = AF_INET;
    else if (inet_pton(AF_INET6, text, &address.v6.sin6_addr) == 1)
        address.any.sa_family = AF_INET6;
    return !gb_address_denied(&address);
}

void gb_address_text(const gb_address *address, char text[INET6_ADDRSTRLEN])
{
    int family = address->any.sa_family;
    const void *bytes = family == AF_INET ? (const void *)&address->v4.sin_addr
                                          : (const void *)&address->v6.sin6_addr;
    if (!inet_ntop(family, bytes, text, INET6_ADDRSTRLEN))
        text[0] = '\0';
}
