#include "worker/egress/uplink.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/log.h"
#include "config/text_file.h"

#include <fcntl.h>
#include <gnutls/x509.h>
#include <string.h>

#define COMPANY_BYTES_MAX (1 << 20)
#define SYSTEM_BYTES_MAX (16 << 20)
#define SET(option, value) (curl_easy_setopt(handle, CURLOPT_##option, value) == CURLE_OK)

struct gb_uplink {
    gb_resolver *resolver;
    pthread_mutex_t lock;
    gb_upstream upstream;
    gb_buffer authorities; /* the company's and then the system's; empty if it has none */
    size_t company_length;
};

gb_uplink *gb_uplink_new(void)
{
    gb_uplink *made = gb_alloc(sizeof *made);
    *made = (gb_uplink){gb_resolver_new(), .lock = PTHREAD_MUTEX_INITIALIZER};
    return made;
}

void gb_uplink_free(gb_uplink *uplink)
{
    if (!uplink)
        return;
    gb_resolver_free(uplink->resolver);
    gb_buffer_release(&uplink->authorities);
    free(uplink);
}

/* Each certificate is written anew, so a private key in the same file goes no further. */
static bool read_company(const char *file, gb_buffer *pem, gb_error *err)
{
    GB_AUTO_BUFFER text = {0};
    if (!gb_read_text_file("egress.ca_file", file, COMPANY_BYTES_MAX, &text, err))
        return false;
    gnutls_x509_crt_t *list = NULL;
    unsigned count = 0;
    if (gnutls_x509_crt_list_import2(
            &list, &count, &(gnutls_datum_t){(unsigned char *)text.data, (unsigned)text.length},
            GNUTLS_X509_FMT_PEM, 0) < 0)
        return GB_FAIL(err, GB_CONFIGURATION, "egress.ca_file %s holds no certificate in PEM form",
                       file);
    for (unsigned i = 0; i < count; i++) {
        gnutls_datum_t one = {0};
        if (gnutls_x509_crt_export2(list[i], GNUTLS_X509_FMT_PEM, &one) < 0)
            abort();
        gb_buffer_append(pem, one.data, one.size);
        gnutls_free(one.data);
        gnutls_x509_crt_deinit(list[i]);
    }
    gnutls_free(list);
    return true;
}

/* libcurl takes one bundle, in place of its own. */
static bool add_system(gb_buffer *pem, gb_error *err)
{
    CURL *handle = curl_easy_init();
    const char *bundle = NULL;
    curl_easy_getinfo(handle, CURLINFO_CAINFO, &bundle);
    bool read = !bundle || gb_read_file(AT_FDCWD, bundle, SYSTEM_BYTES_MAX, pem) ||
                GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot read %s", bundle);
    curl_easy_cleanup(handle);
    return read;
}

bool gb_uplink_load(gb_uplink *uplink, const gb_uplink_config *config, gb_error *err)
{
    gb_upstream upstream;
    GB_AUTO_BUFFER pem = {0};
    if (!gb_uplink_read_upstream(config, &upstream, err) ||
        (config->ca_file && !read_company(config->ca_file, &pem, err)))
        return false;
    size_t company_length = pem.length;
    if (company_length && !add_system(&pem, err))
        return false;
    if (gb_uplink_warning(config))
        GB_LOG(GB_WARNING, "egress.upstream_resolves",
               GB_TEXT("message", gb_uplink_warning(config)));
    GB_LOCKED(&uplink->lock);
    gb_buffer earlier = uplink->authorities;
    uplink->upstream = upstream;
    uplink->authorities = pem;
    uplink->company_length = company_length;
    pem = earlier;
    return true;
}

static gb_upstream present_upstream(gb_uplink *uplink)
{
    GB_LOCKED(&uplink->lock);
    return uplink->upstream;
}

gb_reason gb_uplink_connect(gb_uplink *uplink, gb_rule rule, const char *host, uint16_t port,
                            const gb_cancel *cancel, gb_egress_decision *decision, int *socket)
{
    gb_upstream upstream = present_upstream(uplink);
    rule.upstream = &upstream;
    return gb_egress_decide(&rule, uplink->resolver, host, port, cancel, decision, socket);
}

bool gb_uplink_trust(gb_uplink *uplink, CURL *handle)
{
    GB_LOCKED(&uplink->lock);
    struct curl_blob bundle = {uplink->authorities.data, uplink->authorities.length,
                               CURL_BLOB_COPY};
    return !bundle.len || SET(CAINFO_BLOB, &bundle);
}

static curl_socket_t give_socket(void *socket, curlsocktype type, struct curl_sockaddr *address)
{
    (void)type, (void)address;
    return gb_take_fd(socket);
}

static int say_connected(void *context, curl_socket_t socket, curlsocktype type)
{
    (void)context, (void)socket, (void)type;
    return CURL_SOCKOPT_ALREADY_CONNECTED;
}

bool gb_uplink_prepare(gb_uplink *uplink, CURL *handle, int *socket)
{
    /* A numeric address stops libcurl from looking the name up. Nothing connects to it. */
    static char any_to_nowhere[] = "::0.0.0.0:";
    static struct curl_slist no_lookup = {any_to_nowhere, NULL};
    return handle && SET(PROTOCOLS_STR, "http,https") && SET(PROXY, "") &&
           SET(FOLLOWLOCATION, 0L) && SET(CONNECT_TO, &no_lookup) &&
           SET(OPENSOCKETFUNCTION, give_socket) && SET(OPENSOCKETDATA, socket) &&
           SET(SOCKOPTFUNCTION, say_connected) && SET(NOSIGNAL, 1L) &&
           gb_uplink_trust(uplink, handle);
}

char *gb_uplink_company_authorities(gb_uplink *uplink)
{
    GB_LOCKED(&uplink->lock);
    return gb_copy_bytes(uplink->company_length ? uplink->authorities.data : "",
                         uplink->company_length);
}
