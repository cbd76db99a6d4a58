#include "cli/setup/credentials.h"

#include "base/error.h"
#include "base/id.h"
#include "cli/setup/files.h"
#include "config/text_file.h"
#include "egress/head.h"

#include <glob.h>
#include <glovebox/egress.h>
#include <string.h>
#include <unistd.h>

#define SECRETS "/etc/glovebox/setup-secrets"
#define FORM "name=billing,host=api.example.com,file=billing.key"

typedef struct credential {
    const char *name, *file, *header, *scheme;
    json_t *hosts;
} credential;

static bool add_host(credential *c, const char *host, gb_strings *destinations, gb_error *err)
{
    GB_AUTO_FREE char *with_port = gb_format("%s%s", host, strchr(host, ':') ? "" : ":443");
    gb_destination destination;
    if (!gb_destination_parse(with_port, &destination, err))
        return false;
    json_array_append_new(c->hosts, json_string(destination.host));
    gb_strings_add(destinations, with_port);
    return true;
}

/* No message repeats the text, in case somebody has put the secret itself there. */
static bool read_parts(char *text, credential *c, gb_strings *destinations, gb_error *err)
{
    enum {
        NAME,
        SECRET_FILE,
        HEADER,
        SCHEME,
        HOST
    };
    static const char *const keys[] = {"name", "file", "header", "scheme", "host", NULL};
    const char **places[] = {&c->name, &c->file, &c->header, &c->scheme};
    while (*text) {
        char *value;
        int key = getsubopt(&text, (char *const *)keys, &value);
        if (key < NAME || !value || !*value || (key != HOST && *places[key]))
            return GB_FAIL(err, GB_BAD_REQUEST,
                           "write it like " FORM ", with header= and scheme= if you need them");
        if (key != HOST)
            *places[key] = value;
        else if (!add_host(c, value, destinations, err))
            return false;
    }
    return (c->name && c->file && json_array_size(c->hosts)) ||
           GB_FAIL(err, GB_BAD_REQUEST, "it needs a name, a host and a file, as in " FORM);
}

static bool check(const credential *c, const json_t *secrets, gb_error *err)
{
    if (!gb_is_id(c->name) || json_object_get(secrets, c->name))
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "each needs a name of its own, of at most 63 letters, digits, _ and -");
    if (!gb_is_http_token(c->header, strlen(c->header)) || gb_is_transfer_field(c->header))
        return GB_FAIL(err, GB_BAD_REQUEST, "header must be a name such as X-Api-Key");
    return !c->scheme || gb_is_http_token(c->scheme, strlen(c->scheme)) ||
           GB_FAIL(err, GB_BAD_REQUEST, "scheme must be one word, such as Bearer");
}

static bool read_secret(const credential *c, json_t *secrets, gb_error *err)
{
    GB_AUTO_BUFFER secret = {0};
    if (!gb_read_value_file("file", c->file, &secret, err))
        return false;
    if (!gb_is_http_value(secret.data, secret.length))
        return GB_FAIL(err, GB_BAD_REQUEST, "the file must hold the secret alone, on one line");
    json_object_set_new(secrets, c->name, json_string_nocheck(secret.data));
    return true;
}

bool gb_setup_read_credential(const char *option, json_t *entries, json_t *secrets,
                              gb_strings *destinations, gb_error *err)
{
    GB_AUTO_FREE char *text = gb_copy_string(option);
    json_auto_t *hosts = json_array();
    credential c = {.hosts = hosts};
    if (!read_parts(text, &c, destinations, err))
        return GB_WRAP(err, "--credential");
    if (!c.header) {
        c.header = "Authorization";
        c.scheme = c.scheme ? c.scheme : "Bearer";
    }
    if (!check(&c, secrets, err) || !read_secret(&c, secrets, err))
        return GB_WRAP(err, "--credential");
    // clang-format off
    json_array_append_new(entries, json_pack("{s:s, s:s+, s:s, s:s*, s:[s], s:O, s:b}",
        "name", c.name,
        "secret_file", SECRETS "/", c.name,
        "header", c.header,
        "scheme", c.scheme,
        "tenants", "dev",
        "hosts", hosts,
        "sandbox", true));
    // clang-format on
    return true;
}

static void remove_others(const json_t *secrets)
{
    GB_CLEANUP(globfree) glob_t found = {0};
    glob(SECRETS "/*", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (!json_object_get(secrets, basename(found.gl_pathv[i])))
            unlink(found.gl_pathv[i]);
}

bool gb_setup_store_secrets(json_t *secrets, gb_digest *state, gb_error *err)
{
    const char *name;
    json_t *secret;
    json_object_foreach(secrets, name, secret)
    {
        GB_AUTO_FREE char *path = gb_format(SECRETS "/%s", name);
        const char *text = json_string_value(secret);
        gb_digest_update(state, text, strlen(text) + 1);
        if (!gb_put_in_place(path, text, strlen(text), 0600, err))
            return false;
    }
    remove_others(secrets);
    return true;
}
