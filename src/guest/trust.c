#include "guest/trust.h"

#include "base/fd.h"
#include "images/startup.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define NODE GB_STARTUP_DIRECTORY "/node-ca.pem"
#define BUNDLE GB_STARTUP_DIRECTORY "/ca-bundle.pem"
#define APT GB_STARTUP_DIRECTORY "/apt-ca.conf"
#define WGET GB_STARTUP_DIRECTORY "/wgetrc"
#define FILE_MAX (4 * 1024 * 1024)
#define KEPT_MAX 16

static const char *const usual_bundles[] = {"/etc/ssl/certs/ca-certificates.crt",
                                            "/etc/pki/tls/certs/ca-bundle.crt",
                                            "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};

static const char *const bundle_variables[] = {
    "SSL_CERT_FILE",     "CURL_CA_BUNDLE",   "REQUESTS_CA_BUNDLE",
    "PIP_CERT",          "GIT_SSL_CAINFO",   "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO", "CONDA_SSL_VERIFY", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
};

static void append_file(gb_buffer *text, const char *path)
{
    GB_AUTO_BUFFER file = {0};
    if (path && gb_read_file(AT_FDCWD, path, FILE_MAX, &file) && file.length)
        gb_buffer_printf(text, "%s\n", file.data);
}

/* A running process may be reading the old file. */
static bool replace_file(const char *path, const char *text)
{
    GB_AUTO_FREE char *draft = gb_format("%s.new", path);
    return gb_write_file(AT_FDCWD, draft, text, 0644) && rename(draft, path) == 0;
}

static void append_added(gb_buffer *text, const char *authorities)
{
    static gb_strings kept;
    if (!gb_strings_contain(&kept, authorities))
        gb_strings_add(&kept, authorities);
    if (kept.count > KEPT_MAX) {
        free(kept.items[0]);
        memmove(kept.items, kept.items + 1, kept.count-- * sizeof *kept.items);
    }
    for (size_t i = 0; i < kept.count; i++)
        gb_buffer_printf(text, "%s\n", kept.items[i]);
}

static const char *value_of(const gb_strings *environment, const char *prefix)
{
    for (size_t i = 0; i < environment->count; i++)
        if (strncmp(environment->items[i], prefix, strlen(prefix)) == 0)
            return environment->items[i] + strlen(prefix);
    return NULL;
}

/* Writes `path` with what the tool would otherwise have read, and then `more`. */
static bool extend(const char *own, const char *path, const char *more)
{
    GB_AUTO_BUFFER text = {0};
    append_file(&text, own);
    gb_buffer_append_text(&text, more);
    return replace_file(path, text.data);
}

static const char *own_bundle(const gb_strings *environment)
{
    const char *named = value_of(environment, "SSL_CERT_FILE=");
    for (size_t i = 0; !named && i < GB_COUNT(usual_bundles); i++)
        if (access(usual_bundles[i], R_OK) == 0)
            named = usual_bundles[i];
    return named;
}

gb_strings gb_trust_add(const char *authorities, const gb_strings *environment)
{
    gb_strings settings = {0};
    GB_AUTO_BUFFER added = {0};
    append_added(&added, authorities);
    if (!extend(own_bundle(environment), BUNDLE, added.data))
        return settings;
    for (size_t i = 0; i < GB_COUNT(bundle_variables); i++)
        gb_strings_adopt(&settings, gb_format("%s=" BUNDLE, bundle_variables[i]));
    if (extend(value_of(environment, "NODE_EXTRA_CA_CERTS="), NODE, added.data))
        gb_strings_add(&settings, "NODE_EXTRA_CA_CERTS=" NODE);
    if (extend(value_of(environment, "APT_CONFIG="), APT,
               "Acquire::https::CaInfo \"" BUNDLE "\";\n"))
        gb_strings_add(&settings, "APT_CONFIG=" APT);
    if (extend("/etc/wgetrc", WGET, "ca_certificate = " BUNDLE "\n"))
        gb_strings_add(&settings, "SYSTEM_WGETRC=" WGET);
    return settings;
}
