#include "cli/host/named_files.h"

#include "base/error.h"
#include "base/text.h"
#include "config/environment.h"
#include "config/key.h"
#include "config/text_file.h"
#include "egress/head.h"
#include "tls/context.h"

#include <errno.h>
#include <openssl/pem.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>

#define PEM_BYTES_MAX (4 << 20)

static bool is_out_of_reach(const char *file)
{
    return geteuid() != 0 && access(file, R_OK) != 0 && errno == EACCES;
}

/* Gives a certificate or a private key. An encrypted key fails, and asks the terminal nothing. */
static bool read_pem(const char *key, const char *file, X509 **certificate, EVP_PKEY **private_key,
                     gb_error *err)
{
    GB_AUTO_BUFFER text = {0};
    if (!gb_read_text_file(key, file, PEM_BYTES_MAX, &text, err))
        return false;
    BIO *source = BIO_new_mem_buf(text.data, (int)text.length);
    bool found = certificate
                     ? PEM_read_bio_X509(source, certificate, NULL, (char[]){""}) != NULL
                     : PEM_read_bio_PrivateKey(source, private_key, NULL, (char[]){""}) != NULL;
    BIO_free(source);
    return found || GB_FAIL(err, GB_CONFIGURATION, "%s %s holds no %s in PEM form", key, file,
                            certificate ? "certificate" : "unencrypted private key");
}

static bool check_tls(const gb_worker_config *worker, gb_error *err)
{
    if (!worker->key_file || is_out_of_reach(worker->key_file) ||
        is_out_of_reach(worker->certificate_file))
        return true;
    X509 *certificate = NULL;
    EVP_PKEY *key = NULL;
    bool usable =
        read_pem("tls.certificate_file", worker->certificate_file, &certificate, NULL, err) &&
        read_pem("tls.key_file", worker->key_file, NULL, &key, err) &&
        (X509_check_private_key(certificate, key) ||
         GB_FAIL(err, GB_CONFIGURATION, "tls.key_file %s is not the key of tls.certificate_file %s",
                 worker->key_file, worker->certificate_file));
    X509_free(certificate);
    EVP_PKEY_free(key);
    return usable;
}

static bool check_cluster(const gb_cluster_config *cluster, gb_error *err)
{
    const gb_tls_files files = {cluster->ca_file, cluster->cert_file, cluster->key_file};
    if ((!cluster->listen && !cluster->has_executors) || is_out_of_reach(files.ca) ||
        is_out_of_reach(files.certificate) || is_out_of_reach(files.key))
        return true;
    SSL_CTX *context = NULL;
    bool usable = gb_tls_context(cluster->listen ? GB_TLS_EXECUTOR : GB_TLS_WORKER, &files,
                                 "glovebox", &context, err);
    SSL_CTX_free(context);
    return usable;
}

/* The end of a key's name says what its file holds. */
static bool check_file(const char *key, const char *file, gb_error *err)
{
    if (gb_ends_with(key, "passthrough_file")) {
        gb_error problem = {0};
        return gb_passthrough_check(file, &problem, err) &&
               (!problem.status ||
                GB_FAIL(err, GB_CONFIGURATION, "no variable will be passed: %s", problem.message));
    }
    bool is_certificate = gb_ends_with(key, ".ca_file") || gb_ends_with(key, ".cert_file") ||
                          gb_ends_with(key, ".certificate_file");
    if (is_certificate || gb_ends_with(key, ".key_file")) {
        X509 *certificate = NULL;
        EVP_PKEY *private_key = NULL;
        bool read = read_pem(key, file, is_certificate ? &certificate : NULL, &private_key, err);
        X509_free(certificate);
        EVP_PKEY_free(private_key);
        return read;
    }
    GB_AUTO_BUFFER value = {0};
    return gb_read_value_file(key, file, &value, err) &&
           (!gb_ends_with(key, "secret_file") || gb_is_http_value(value.data, value.length) ||
            GB_FAIL(err, GB_CONFIGURATION, "%s %s must hold the secret alone, on one line", key,
                    file));
}

static bool check_if_readable(const char *key, const char *file, gb_strings *unchecked,
                              gb_error *err)
{
    if (!file)
        return true;
    if (!is_out_of_reach(file))
        return check_file(key, file, err);
    gb_strings_add(unchecked, key);
    return true;
}

bool gb_check_named_files(const gb_config *config, gb_strings *unchecked, gb_error *err)
{
    size_t count;
    const gb_key *keys = gb_config_keys(config, &count);
    for (const gb_key *key = keys; key < keys + count; key++) {
        const void *field = (const char *)config + key->offset;
        if (key->kind == GB_KEY_PATH && gb_ends_with(key->name, "_file") &&
            !check_if_readable(key->name, *(char *const *)field, unchecked, err))
            return gb_config_fail(config, gb_config_line(config, key->name), err, "%s",
                                  err->message);
    }
    for (size_t i = 0; i < config->egress.credentials.count; i++) {
        const gb_credential_binding *binding = &config->egress.credentials.items[i];
        GB_AUTO_FREE char *key = gb_format("credential %s's secret_file", binding->name);
        if (!check_if_readable(key, binding->secret_file, unchecked, err))
            return gb_config_fail(config, 0, err, "%s", err->message);
    }
    const char *owner = config->worker.socket_owner;
    if (owner && !getpwnam(owner))
        return gb_config_fail(config, gb_config_line(config, "socket_owner"), err,
                              "socket_owner is \"%.80s\", and there is no such user", owner);
    return (check_tls(&config->worker, err) && check_cluster(&config->cluster, err)) ||
           gb_config_fail(config, 0, err, "%s", err->message);
}
