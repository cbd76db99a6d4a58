#include "worker/egress/url.h"

#include "base/error.h"
#include "egress/names.h"

#include <curl/curl.h>
#include <string.h>

static void free_handle(CURLU **handle)
{
    curl_url_cleanup(*handle);
}

/* For free(), or NULL if the URL has no such part. */
static char *part_of(CURLU *handle, CURLUPart part)
{
    char *found = NULL;
    unsigned flags = CURLU_PUNYCODE | (part == CURLUPART_PORT ? CURLU_DEFAULT_PORT : 0);
    bool has_part = curl_url_get(handle, part, &found, flags) == CURLUE_OK;
    char *copy = has_part ? gb_copy_string(found) : NULL;
    curl_free(found); /* libcurl also leaves a host here that it failed to turn into punycode */
    return copy;
}

static bool refuse(const char *fault, gb_error *err)
{
    return GB_FAIL(err, GB_TOOL_VALIDATION,
                   "the URL must look like https://api.example.com/path (%s)", fault);
}

bool gb_url_read(const gb_url *base, const char *text, gb_url *url, gb_error *err)
{
    if (strlen(text) > GB_URL_BYTES_MAX)
        return GB_FAIL(err, GB_TOOL_VALIDATION, "the URL is over %d bytes", GB_URL_BYTES_MAX);
    GB_CLEANUP(free_handle) CURLU *handle = curl_url();
    CURLUcode code = base ? curl_url_set(handle, CURLUPART_URL, base->text, 0) : CURLUE_OK;
    /* A fragment is never sent, and libcurl trips over one that stands alone or holds a space. */
    GB_AUTO_FREE char *sent = gb_copy_bytes(text, strcspn(text, "#"));
    if (code == CURLUE_OK && (*sent || !base))
        code = curl_url_set(handle, CURLUPART_URL, sent, CURLU_ALLOW_SPACE | CURLU_URLENCODE);
    GB_AUTO_FREE char *whole = code == CURLUE_OK ? part_of(handle, CURLUPART_URL) : NULL;
    GB_AUTO_FREE char *first_host = whole ? part_of(handle, CURLUPART_HOST) : NULL;
    /* The parts come from the text that is sent, which libcurl reads anew. */
    if (whole)
        code = curl_url_set(handle, CURLUPART_URL, whole, CURLU_ALLOW_SPACE);
    if (code != CURLUE_OK)
        return refuse(curl_url_strerror(code), err);
    GB_AUTO_FREE char *scheme = part_of(handle, CURLUPART_SCHEME);
    GB_AUTO_FREE char *user = part_of(handle, CURLUPART_USER);
    GB_AUTO_FREE char *host = part_of(handle, CURLUPART_HOST);
    GB_AUTO_FREE char *port = part_of(handle, CURLUPART_PORT);
    gb_url read = {.https = scheme && strcmp(scheme, "https") == 0};
    if (!scheme || (!read.https && strcmp(scheme, "http") != 0))
        return refuse("only http and https are fetched", err);
    if (user)
        return refuse("a user and password go in a header", err);
    if (!first_host || !host || !port || !gb_port_read(port, strlen(port), &read.port))
        return refuse("its host or port is malformed", err);
    /* Each reading undoes one layer of escapes, and may then find an address or another name. */
    if (strcmp(first_host, host) != 0)
        return refuse("its host can be read in two ways", err);
    gb_host_read(host, strlen(host), read.host);
    read.text = GB_TAKE(whole);
    *url = read;
    return true;
}

void gb_url_release(gb_url *url)
{
    free(GB_TAKE(url->text));
}

bool gb_url_same_origin(const gb_url *one, const gb_url *other)
{
    return one->https == other->https && one->port == other->port &&
           strcmp(one->host, other->host) == 0;
}
