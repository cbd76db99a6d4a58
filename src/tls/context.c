#include "tls/context.h"

#include "base/error.h"
#include "base/fd.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#define KEPT "+kept" /* after the protocol's name; a peer of release 0.1.0 knows only the name */

#define ANOTHER_VERSION "it speaks another version of the protocol: run one release on both sides"
#define NOT_TLS "it does not speak TLS"
#define OLD_TLS "it does not speak TLS 1.3"
#define REFUSES "it refuses our certificate"

static const struct {
    int reason;
    const char *meaning;
} meanings[] = {
    {SSL_R_NO_APPLICATION_PROTOCOL, ANOTHER_VERSION},
    {SSL_R_TLSV1_ALERT_NO_APPLICATION_PROTOCOL, ANOTHER_VERSION},
    {SSL_R_WRONG_VERSION_NUMBER, NOT_TLS},
    {SSL_R_HTTP_REQUEST, NOT_TLS},
    {SSL_R_UNSUPPORTED_PROTOCOL, OLD_TLS},
    {SSL_R_TLSV1_ALERT_PROTOCOL_VERSION, OLD_TLS},
    {SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE, "it showed no certificate"},
    {SSL_R_UNEXPECTED_EOF_WHILE_READING, "it hung up"},
    {SSL_R_TLSV1_ALERT_UNKNOWN_CA, REFUSES ", which is not from its cluster.ca_file"},
    {SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED, REFUSES ", which has expired"},
    {SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE, REFUSES ", which is for another role"},
    {SSL_R_SSLV3_ALERT_BAD_CERTIFICATE, REFUSES ", which is malformed or not valid yet"},
    {SSL_R_TLSV1_ALERT_DECRYPT_ERROR, REFUSES ", whose signature does not match"},
};

static const char *verdict_text(const SSL *session, long verdict)
{
    switch (verdict) {
    case X509_V_ERR_INVALID_PURPOSE:
        return SSL_is_server(session) ? "it is not for a worker (clientAuth alone)"
                                      : "it is not for an executor (serverAuth alone)";
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
        return "it is not from cluster.ca_file";
    default:
        return X509_verify_cert_error_string(verdict);
    }
}

static const char *take_reason(void)
{
    unsigned long code = ERR_peek_error();
    ERR_clear_error();
    if (ERR_SYSTEM_ERROR(code))
        return strerrordesc_np(ERR_GET_REASON(code));
    for (size_t i = 0; i < GB_COUNT(meanings); i++)
        if (ERR_GET_LIB(code) == ERR_LIB_SSL && ERR_GET_REASON(code) == meanings[i].reason)
            return meanings[i].meaning;
    const char *text = code ? ERR_reason_error_string(code) : "it hung up";
    return text ? text : "TLS failed";
}

bool gb_tls_fail(const SSL *session, gb_error *err)
{
    long verdict = SSL_get_verify_result(session);
    const char *reason = take_reason();
    if (verdict != X509_V_OK)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "its certificate is refused: %s",
                       verdict_text(session, verdict));
    return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "%s", reason);
}

/* OpenSSL has checked that the peer's purpose is not ruled out. A certificate that states no
 * purpose, or both, passes that, and would let one key play both roles. */
static int check_role(int fine, X509_STORE_CTX *chain)
{
    if (!fine || X509_STORE_CTX_get_error_depth(chain) > 0)
        return fine;
    uint32_t usage = X509_get_extended_key_usage(X509_STORE_CTX_get_current_cert(chain)) &
                     (XKU_SSL_SERVER | XKU_SSL_CLIENT);
    if (usage == XKU_SSL_SERVER || usage == XKU_SSL_CLIENT)
        return 1;
    X509_STORE_CTX_set_error(chain, X509_V_ERR_INVALID_PURPOSE);
    return 0;
}

/* `offer` is a list of names, each after its length. Returns the place of that length, or NULL. */
static const unsigned char *find_name(const unsigned char *offer, unsigned size, const char *name)
{
    for (unsigned at = 0; at < size; at += 1U + offer[at])
        if (offer[at] == strlen(name) && at + offer[at] < size &&
            memcmp(offer + at + 1, name, offer[at]) == 0)
            return offer + at;
    return NULL;
}

static int choose_protocol(SSL *session, const unsigned char **chosen, unsigned char *length,
                           const unsigned char *offer, unsigned size, void *protocol)
{
    (void)session;
    GB_AUTO_FREE char *kept = gb_format("%s" KEPT, (const char *)protocol);
    const unsigned char *found = find_name(offer, size, kept);
    if (!found && !(found = find_name(offer, size, protocol)))
        return SSL_TLSEXT_ERR_ALERT_FATAL;
    *chosen = found + 1;
    *length = *found;
    return SSL_TLSEXT_ERR_OK;
}

static bool set_protocol(SSL_CTX *context, const char *protocol)
{
    size_t length = strlen(protocol);
    GB_AUTO_FREE char *offer = gb_format("%c%s" KEPT "%c%s", (char)(length + strlen(KEPT)),
                                         protocol, (char)length, protocol);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, (void *)protocol);
    return SSL_CTX_set_alpn_protos(context, (unsigned char *)offer, (unsigned)strlen(offer)) == 0;
}

static bool unusable(const char *what, const char *path, gb_error *err)
{
    return GB_FAIL(err, GB_CONFIGURATION, "cannot use %s as %s: %s", path, what, take_reason());
}

static bool read_files(SSL_CTX *context, const gb_tls_files *files, gb_error *err)
{
    struct stat key;
    if (!files->ca || !files->certificate || !files->key)
        return GB_FAIL(err, GB_CONFIGURATION,
                       "a credential is three files: the authority, a certificate and its key");
    if (stat(files->key, &key) == 0 && (key.st_mode & S_IRWXO))
        return GB_FAIL(err, GB_CONFIGURATION, "every user has access to the key %s: chmod 600 it",
                       files->key);
    /* An encrypted key fails, where OpenSSL would ask the terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(context, (void *)"");
    if (!SSL_CTX_load_verify_file(context, files->ca))
        return unusable("the cluster's authority", files->ca, err);
    if (!SSL_CTX_use_certificate_chain_file(context, files->certificate))
        return unusable("a certificate", files->certificate, err);
    return (SSL_CTX_use_PrivateKey_file(context, files->key, SSL_FILETYPE_PEM) &&
            SSL_CTX_check_private_key(context)) ||
           unusable("the certificate's key, unencrypted", files->key, err);
}

bool gb_tls_context(gb_tls_role role, const gb_tls_files *files, const char *protocol,
                    SSL_CTX **context, gb_error *err)
{
    ERR_clear_error();
    SSL_CTX *made = SSL_CTX_new(role == GB_TLS_WORKER ? TLS_client_method() : TLS_server_method());
    /* Without tickets, every connection has its certificate checked. */
    bool ready = (made && SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) &&
                  SSL_CTX_set_num_tickets(made, 0) && set_protocol(made, protocol)) ||
                 GB_FAIL(err, GB_INTERNAL, "cannot set up TLS: %s", take_reason());
    if (!ready || !read_files(made, files, err)) {
        SSL_CTX_free(made);
        return false;
    }
    SSL_CTX_set_verify(made, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, check_role);
    /* The peer has the authority's certificate already. */
    SSL_CTX_set_mode(made, SSL_MODE_NO_AUTO_CHAIN | SSL_MODE_ENABLE_PARTIAL_WRITE);
    SSL_CTX_set_read_ahead(made, true);
    *context = made;
    return true;
}

bool gb_tls_handshake(SSL *session, int socket, int64_t deadline, gb_error *err)
{
    if (!SSL_set_fd(session, socket))
        return gb_tls_fail(session, err);
    int (*shake)(SSL *) = SSL_is_server(session) ? SSL_accept : SSL_connect;
    for (int result; (result = shake(session)) != 1;) {
        int need = SSL_get_error(session, result);
        if (need != SSL_ERROR_WANT_READ && need != SSL_ERROR_WANT_WRITE)
            return gb_tls_fail(session, err);
        if (!gb_wait_fd(socket, need == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, deadline))
            return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "the handshake took more than %d s",
                           GB_TLS_HANDSHAKE_MS / 1000);
    }
    const unsigned char *protocol;
    unsigned length;
    SSL_get0_alpn_selected(session, &protocol, &length);
    return length ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "it does not speak Glovebox's protocol");
}

bool gb_tls_is_kept(const SSL *session)
{
    const unsigned char *protocol;
    unsigned length;
    SSL_get0_alpn_selected(session, &protocol, &length);
    return length > strlen(KEPT) &&
           memcmp(protocol + length - strlen(KEPT), KEPT, strlen(KEPT)) == 0;
}

bool gb_tls_peer_is_current(const SSL *session)
{
    STACK_OF(X509) *chain = SSL_get0_verified_chain(session);
    int count = sk_X509_num(chain);
    for (int i = 0; i < count; i++)
        if (X509_cmp_current_time(X509_get0_notAfter(sk_X509_value(chain, i))) <= 0)
            return false;
    return count > 0;
}
