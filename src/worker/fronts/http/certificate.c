#include "worker/fronts/http/certificate.h"

#include "base/error.h"
#include "config/text_file.h"

#include <string.h>

#define PEM_BYTES_MAX (1024 * 1024)

typedef struct gb_certificate {
    struct gb_certificate *earlier;
    gb_buffer chain, key;
    gnutls_certificate_credentials_t credentials;
} gb_certificate;

static void gb_certificate_free(gb_certificate *one)
{
    if (!one)
        return;
    if (one->credentials)
        gnutls_certificate_free_credentials(one->credentials);
    gb_buffer_release(&one->chain);
    gb_buffer_release(&one->key);
    free(one);
}
GB_DEFINE_AUTO(gb_certificate)

static bool read_pem(const char *key, const char *file, gb_buffer *pem, gb_error *err)
{
    return gb_read_text_file(key, file, PEM_BYTES_MAX, pem, err) &&
           (strstr(pem->data, "-----BEGIN ") ||
            GB_FAIL(err, GB_CONFIGURATION, "%s %s is not in PEM form", key, file));
}

static gnutls_datum_t datum_of(const gb_buffer *pem)
{
    return (gnutls_datum_t){(unsigned char *)pem->data, (unsigned)pem->length};
}

bool gb_certificates_load(gb_certificates *all, const gb_worker_config *config, gb_error *err)
{
    GB_AUTO(gb_certificate) *made = gb_alloc(sizeof *made);
    const gb_certificate *present = made->earlier = all->newest;
    if (!read_pem("tls.certificate_file", config->certificate_file, &made->chain, err) ||
        !read_pem("tls.key_file", config->key_file, &made->key, err))
        return false;
    if (present && strcmp(present->chain.data, made->chain.data) == 0 &&
        strcmp(present->key.data, made->key.data) == 0)
        return true;
    gnutls_datum_t chain = datum_of(&made->chain), key = datum_of(&made->key);
    if (gnutls_certificate_allocate_credentials(&made->credentials) < 0 ||
        gnutls_certificate_set_x509_key_mem(made->credentials, &chain, &key, GNUTLS_X509_FMT_PEM) <
            0)
        return GB_FAIL(err, GB_CONFIGURATION,
                       "cannot serve HTTPS: check that tls.key_file has no passphrase, and is the "
                       "key of tls.certificate_file");
    all->newest = GB_TAKE(made);
    return true;
}

void gb_certificates_apply(const gb_certificates *all, gnutls_session_t session)
{
    gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, all->newest->credentials);
}

char *gb_certificates_chain(const gb_certificates *all)
{
    return all->newest ? all->newest->chain.data : NULL;
}

char *gb_certificates_key(const gb_certificates *all)
{
    return all->newest ? all->newest->key.data : NULL;
}

void gb_certificates_release(gb_certificates *all)
{
    for (gb_certificate *one; (one = all->newest); gb_certificate_free(one))
        all->newest = one->earlier;
}
