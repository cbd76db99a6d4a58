/* Makes certificates. A cluster has an authority, and under it one credential for each role. A
 * sandbox has one for the hosts that the broker answers for. */
#ifndef GB_TLS_AUTHORITY_H
#define GB_TLS_AUTHORITY_H

#include "base/strings.h"
#include "tls/context.h"

typedef struct gb_tls_credential {
    X509 *certificate;
    EVP_PKEY *key;
} gb_tls_credential;

/* Release a credential even after a failure. */
bool gb_tls_new_authority(int days, gb_tls_credential *authority, gb_error *err);
bool gb_tls_read_authority(const char *certificate_file, const char *key_file,
                           gb_tls_credential *authority, gb_error *err);
bool gb_tls_issue(const gb_tls_credential *authority, gb_tls_role role, int days,
                  gb_tls_credential *issued, gb_error *err);
void gb_tls_credential_release(gb_tls_credential *credential);

/* It can vouch for servers in `domains` alone, of which there must be one. Both functions take
 * names that have been checked as such. */
bool gb_tls_new_constrained_authority(const gb_strings *domains, int days,
                                      gb_tls_credential *authority, gb_error *err);
bool gb_tls_issue_for_host(const gb_tls_credential *authority, const char *host, int days,
                           gb_tls_credential *issued, gb_error *err);

/* The key, or else the certificate, as PEM for free(); and back. */
char *gb_tls_pem(const gb_tls_credential *credential, bool key);
bool gb_tls_from_pem(const char *certificate, const char *key, gb_tls_credential *credential,
                     gb_error *err);

/* Writes the key, or else the certificate, as PEM. */
bool gb_tls_write_pem(const gb_tls_credential *credential, bool key, int fd);

#endif
