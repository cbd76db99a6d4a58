#include "tls/authority.h"

#include "base/buffer.h"
#include "base/error.h"
#include "base/id.h"

#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#define CLOCK_SKEW_SECONDS 3600

typedef struct profile {
    const char *name, *constraints, *usage, *purpose;
    const char *permitted, *host;
} profile;

static const profile of_authority = {"Glovebox cluster", "critical,CA:TRUE,pathlen:0",
                                     .usage = "critical,keyCertSign"};
static const profile of_role[] = {
    [GB_TLS_WORKER] = {"Glovebox worker", "critical,CA:FALSE", "critical,digitalSignature",
                       .purpose = "clientAuth"},
    [GB_TLS_EXECUTOR] = {"Glovebox executor", "critical,CA:FALSE", "critical,digitalSignature",
                         .purpose = "serverAuth"},
};

static bool extend(X509 *certificate, X509 *issuer, int kind, const char *value)
{
    X509V3_CTX context;
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, kind, value);
    bool added = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return added;
}

static bool describe(X509 *made, X509 *issuer, const profile *kind, int days)
{
    uint64_t serial;
    return X509_set_version(made, X509_VERSION_3) &&
           RAND_bytes((unsigned char *)&serial, sizeof serial) == 1 &&
           ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial | 1) &&
           X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_ASC,
                                      (const unsigned char *)kind->name, -1, -1, 0) &&
           X509_set_issuer_name(made, X509_get_subject_name(issuer)) &&
           X509_gmtime_adj(X509_getm_notBefore(made), -CLOCK_SKEW_SECONDS) &&
           X509_time_adj_ex(X509_getm_notAfter(made), days, 0, NULL) &&
           extend(made, issuer, NID_basic_constraints, kind->constraints) &&
           extend(made, issuer, NID_key_usage, kind->usage) &&
           extend(made, issuer, NID_subject_key_identifier, "hash") &&
           extend(made, issuer, NID_authority_key_identifier, "keyid,issuer") &&
           (!kind->permitted || extend(made, issuer, NID_name_constraints, kind->permitted)) &&
           (!kind->host || extend(made, issuer, NID_subject_alt_name, kind->host)) &&
           (!kind->purpose || extend(made, issuer, NID_ext_key_usage, kind->purpose));
}

static bool make(const gb_tls_credential *signer, const profile *kind, int days,
                 gb_tls_credential *made, gb_error *err)
{
    *made = (gb_tls_credential){X509_new(), EVP_EC_gen("P-256")};
    return (made->certificate && made->key && X509_set_pubkey(made->certificate, made->key) &&
            describe(made->certificate, signer->certificate, kind, days) &&
            X509_sign(made->certificate, signer->key, NULL)) ||
           GB_FAIL(err, GB_INTERNAL, "OpenSSL could not make the certificate \"%s\"", kind->name);
}

bool gb_tls_new_authority(int days, gb_tls_credential *authority, gb_error *err)
{
    return make(authority, &of_authority, days, authority, err);
}

bool gb_tls_issue(const gb_tls_credential *authority, gb_tls_role role, int days,
                  gb_tls_credential *issued, gb_error *err)
{
    time_t end = time(NULL) + (time_t)days * 24 * 3600;
    if (X509_cmp_time(X509_get0_notAfter(authority->certificate), &end) <= 0)
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "the authority expires within %d days: ask for fewer, or make a new one",
                       days);
    return make(authority, &of_role[role], days, issued, err);
}

bool gb_tls_new_constrained_authority(const gb_strings *domains, int days,
                                      gb_tls_credential *authority, gb_error *err)
{
    char id[GB_ID_SIZE];
    gb_new_id(id);
    GB_AUTO_FREE char *name = gb_format("Glovebox sandbox %s", id);
    GB_AUTO_BUFFER permitted = {0};
    gb_buffer_append_text(&permitted, "critical,excluded;IP:0.0.0.0/0.0.0.0,excluded;IP:::/::");
    for (size_t i = 0; i < domains->count; i++)
        gb_buffer_printf(&permitted, ",permitted;DNS:%s", domains->items[i]);
    profile kind = {name, of_authority.constraints, of_authority.usage, "serverAuth",
                    .permitted = permitted.data};
    return make(authority, &kind, days, authority, err);
}

bool gb_tls_issue_for_host(const gb_tls_credential *authority, const char *host, int days,
                           gb_tls_credential *issued, gb_error *err)
{
    GB_AUTO_FREE char *name = gb_format("DNS:%s", host);
    profile kind = of_role[GB_TLS_EXECUTOR];
    kind.name = "Glovebox broker";
    kind.host = name;
    return make(authority, &kind, days, issued, err);
}

static bool write_pem(const gb_tls_credential *credential, bool key, BIO *to)
{
    return key ? PEM_write_bio_PrivateKey(to, credential->key, NULL, NULL, 0, NULL, NULL)
               : PEM_write_bio_X509(to, credential->certificate);
}

char *gb_tls_pem(const gb_tls_credential *credential, bool key)
{
    BIO *memory = BIO_new(BIO_s_mem());
    char *data;
    if (!memory || !write_pem(credential, key, memory))
        abort(); /* out of memory */
    size_t size = (size_t)BIO_get_mem_data(memory, &data);
    char *text = gb_copy_bytes(data, size);
    BIO_free(memory);
    return text;
}

/* Takes over both sources, which may be NULL. */
static gb_tls_credential read_pem(BIO *certificate, BIO *key)
{
    gb_tls_credential read = {
        certificate ? PEM_read_bio_X509(certificate, NULL, NULL, NULL) : NULL,
        key ? PEM_read_bio_PrivateKey(key, NULL, NULL, (void *)"") : NULL,
    };
    BIO_free(certificate);
    BIO_free(key);
    return read;
}

bool gb_tls_from_pem(const char *certificate, const char *key, gb_tls_credential *credential,
                     gb_error *err)
{
    *credential = read_pem(BIO_new_mem_buf(certificate, -1), BIO_new_mem_buf(key, -1));
    return (credential->certificate && credential->key) ||
           GB_FAIL(err, GB_INTERNAL, "a stored certificate or its key is not PEM");
}

bool gb_tls_read_authority(const char *certificate_file, const char *key_file,
                           gb_tls_credential *authority, gb_error *err)
{
    *authority = read_pem(BIO_new_file(certificate_file, "re"), BIO_new_file(key_file, "re"));
    if (!authority->certificate || !authority->key)
        return GB_FAIL(err, GB_BAD_REQUEST, "%s is missing, unreadable, encrypted or not PEM",
                       authority->certificate ? key_file : certificate_file);
    return (X509_check_ca(authority->certificate) &&
            X509_check_private_key(authority->certificate, authority->key)) ||
           GB_FAIL(err, GB_BAD_REQUEST, "%s and %s are not an authority and its key",
                   certificate_file, key_file);
}

void gb_tls_credential_release(gb_tls_credential *credential)
{
    X509_free(credential->certificate);
    EVP_PKEY_free(credential->key);
}

bool gb_tls_write_pem(const gb_tls_credential *credential, bool key, int fd)
{
    BIO *file = BIO_new_fd(fd, BIO_NOCLOSE);
    bool written = file && write_pem(credential, key, file);
    BIO_free(file);
    return written;
}
