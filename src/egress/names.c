#include "egress/names.h"

#include "base/error.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <string.h>

#define NAME_LENGTH_MAX 253
#define LABEL_LENGTH_MAX 63
#define DIGITS "0123456789"

static bool has_valid_labels(const char *host)
{
    for (const char *label = host;; label++) {
        size_t length = strspn(label, "abcdefghijklmnopqrstuvwxyz-_" DIGITS);
        if (length == 0 || length > LABEL_LENGTH_MAX || label[0] == '-' || label[length - 1] == '-')
            return false;
        label += length;
        if (*label != '.')
            return *label == '\0';
    }
}

/* No top-level domain is a number, so this covers 127.1, 2130706433, 0x7f.1 and 0177.0.0.1. */
static bool ends_in_number(const char *host)
{
    const char *dot = strrchr(host, '.');
    const char *label = dot ? dot + 1 : host;
    if (gb_starts_with(label, "0x"))
        return label[2 + strspn(label + 2, DIGITS "abcdef")] == '\0';
    return *label && label[strspn(label, DIGITS)] == '\0';
}

static bool is_ipv6(const char *host)
{
    const char *start = host + (host[0] == '[');
    GB_AUTO_FREE char *bare = gb_copy_bytes(start, strcspn(start, "%]/"));
    struct in6_addr address;
    return inet_pton(AF_INET6, bare, &address) == 1;
}

gb_host_kind gb_host_read(const char *text, size_t length, char host[GB_HOST_SIZE])
{
    /* Not one of two dots, or reading the result again would make a name of it. */
    if (length > 1 && text[length - 1] == '.' && text[length - 2] != '.')
        length--;
    size_t kept = GB_MIN(length, GB_HOST_SIZE - 1);
    for (size_t i = 0; i < kept; i++) {
        char c = text[i];
        host[i] = (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c > ' ' && c <= '~' ? c : '?');
    }
    host[kept] = '\0';
    if (is_ipv6(host))
        return GB_HOST_ADDRESS;
    if (length > NAME_LENGTH_MAX || !has_valid_labels(host))
        return GB_HOST_INVALID;
    return ends_in_number(host) ? GB_HOST_ADDRESS : GB_HOST_NAME;
}

static const char *advice_for(const char *name, gb_host_kind kind)
{
    if (strstr(name, "://"))
        return "is a URL: write only its host, such as api.example.com, and give the port apart";
    if (kind == GB_HOST_ADDRESS)
        return "is an IP address: write a name, such as api.example.com";
    if (strchr(name, '*'))
        return "has a misplaced wildcard: it stands for the whole first label, as in *.example.com";
    if (strchr(name, '/'))
        return "has a path or a range: write only a name, such as api.example.com";
    if (strchr(name, ':'))
        return "holds a port: write the name alone, and the port as in `ports: [443]`";
    for (const char *c = name; *c; c++)
        if ((unsigned char)*c > 127)
            return "is not ASCII: write the name in its xn-- form";
    return "is not a host name: write one such as api.example.com or *.example.com";
}

bool gb_pattern_read(const char *text, char pattern[GB_HOST_SIZE], gb_error *err)
{
    const char *wildcard = gb_starts_with(text, "*.") ? "*." : "";
    const char *name = text + strlen(wildcard);
    char host[GB_HOST_SIZE];
    gb_host_kind kind = gb_host_read(name, strlen(name), host);
    if (kind != GB_HOST_NAME) {
        GB_AUTO_FREE char *shown = gb_printable(text);
        return GB_FAIL(err, GB_CONFIGURATION, "\"%.300s\" %s", shown, advice_for(name, kind));
    }
    GB_AUTO_FREE char *whole = gb_format("%s%s", wildcard, host);
    gb_set_string(pattern, GB_HOST_SIZE, whole);
    return true;
}

bool gb_pattern_matches(const char *pattern, const char *host)
{
    if (pattern[0] != '*')
        return strcmp(pattern, host) == 0;
    const char *parent = strchr(host, '.');
    return parent && strcmp(pattern + 1, parent) == 0;
}

bool gb_port_read(const char *text, size_t length, uint16_t *port)
{
    unsigned value = 0;
    for (size_t i = 0; i < length; i++) {
        if (text[i] < '0' || text[i] > '9' || value > UINT16_MAX)
            return false;
        value = value * 10 + (unsigned)(text[i] - '0');
    }
    if (value == 0 || value > UINT16_MAX)
        return false;
    *port = (uint16_t)value;
    return true;
}

bool gb_authority_split(const char *text, size_t length, size_t *host_length, uint16_t *port)
{
    const char *colon = memrchr(text, ':', length);
    if (!colon || text[length - 1] == ']') {
        *host_length = length;
        return true;
    }
    *host_length = (size_t)(colon - text);
    return gb_port_read(colon + 1, length - *host_length - 1, port);
}

bool gb_destination_parse(const char *text, gb_destination *destination, gb_error *err)
{
    gb_destination read = {0};
    size_t host_length;
    GB_AUTO_FREE char *shown = gb_printable(text);
    if (strstr(text, "://"))
        return GB_FAIL(err, GB_CONFIGURATION,
                       "\"%.300s\" is a URL: write HOST:PORT, such as api.example.com:443", shown);
    if (!gb_authority_split(text, strlen(text), &host_length, &read.port) || read.port == 0)
        return GB_FAIL(err, GB_CONFIGURATION,
                       "\"%.300s\" needs a port from 1 to 65535, as in api.example.com:443", shown);
    GB_AUTO_FREE char *host = gb_copy_bytes(text, host_length);
    if (!gb_pattern_read(host, read.host, err))
        return false;
    *destination = read;
    return true;
}

bool gb_host_looks_public(const char *host)
{
    static const char *const private_domains[] = {
        ".arpa", ".corp",  ".home",        ".internal",  ".intranet", ".invalid",
        ".lan",  ".local", ".localdomain", ".localhost", ".onion",
    };
    const char *domain = strrchr(host, '.');
    for (size_t i = 0; domain && i < GB_COUNT(private_domains); i++)
        if (strcmp(domain, private_domains[i]) == 0)
            return false;
    return domain != NULL;
}
