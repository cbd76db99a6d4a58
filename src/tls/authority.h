/* Makes the cluster's certificates: an authority, and under it one credential for each role. */
#ifndef GB_TLS_AUTHORITY_H
#define GB_TLS_AUTHORITY_H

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

/* Writes the key, or else the certificate, as PEM. */
bool gb_tls_write_pem(const gb_tls_credential *credential, bool key, int fd);

#endif
