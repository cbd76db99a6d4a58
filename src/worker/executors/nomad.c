#include "worker/executors/nomad.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/text.h"
#include "config/text_file.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <string.h>

#define BYTES_MAX ((size_t)16 << 20) /* of a reply: some 40,000 instances */
#define TIMEOUT_SECONDS 5L
#define UNIX_PREFIX "unix:"

struct gb_nomad {
    CURL *curl;
    struct curl_slist *headers;
};

static size_t receive(char *data, size_t unit, size_t size, void *context)
{
    (void)unit;
    gb_buffer *body = context;
    if (size > BYTES_MAX - body->length)
        return 0;
    gb_buffer_append(body, data, size);
    return size;
}

static void set_address(CURL *curl, const gb_nomad_config *config)
{
    const char *base = config->address;
    if (gb_starts_with(base, UNIX_PREFIX)) {
        curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, base + strlen(UNIX_PREFIX));
        base = "http://localhost";
    }
    char *service = curl_easy_escape(curl, config->service, 0);
    char *namespace = curl_easy_escape(curl, config->namespace, 0);
    /* Any of Nomad's servers may answer, so an election does not interrupt this. */
    GB_AUTO_FREE char *url = gb_format("%s%sv1/service/%s?stale&namespace=%s", base,
                                       gb_ends_with(base, "/") ? "" : "/", service, namespace);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_free(service);
    curl_free(namespace);
}

static bool set_token(gb_nomad *nomad, const char *file, gb_error *err)
{
    GB_AUTO_BUFFER token = {0};
    if (!gb_read_value_file("cluster.nomad.token_file", file, &token, err))
        return false;
    GB_AUTO_FREE char *header = gb_format("X-Nomad-Token: %s", token.data);
    nomad->headers = curl_slist_append(NULL, header);
    curl_easy_setopt(nomad->curl, CURLOPT_HTTPHEADER, nomad->headers);
    return true;
}

static bool set_authorities(CURL *curl, const char *file, gb_error *err)
{
    GB_AUTO_BUFFER text = {0};
    if (!gb_read_file(AT_FDCWD, file, BYTES_MAX, &text))
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot read cluster.nomad.ca_file %s", file);
    if (!text.length)
        return GB_FAIL(err, GB_CONFIGURATION, "%s holds no certificate", file);
    struct curl_blob blob = {text.data, text.length, CURL_BLOB_COPY};
    curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &blob);
    curl_easy_setopt(curl, CURLOPT_CAINFO, NULL);
    curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    return true;
}

bool gb_nomad_open(const gb_nomad_config *config, gb_nomad **nomad, gb_error *err)
{
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return GB_FAIL(err, GB_INTERNAL, "cannot start libcurl");
    GB_AUTO(gb_nomad) *made = gb_alloc(sizeof *made);
    CURL *curl = made->curl = curl_easy_init();
    if (!curl)
        return GB_FAIL(err, GB_INTERNAL, "cannot start libcurl");
    set_address(curl, config);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, TIMEOUT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    if ((config->token_file && !set_token(made, config->token_file, err)) ||
        (config->ca_file && !set_authorities(curl, config->ca_file, err)))
        return false;
    *nomad = GB_TAKE(made);
    return true;
}

void gb_nomad_free(gb_nomad *nomad)
{
    if (!nomad)
        return;
    curl_easy_cleanup(nomad->curl);
    curl_slist_free_all(nomad->headers);
    curl_global_cleanup();
    free(nomad);
}

static bool fetch(gb_nomad *nomad, gb_buffer *body, gb_error *err)
{
    curl_easy_setopt(nomad->curl, CURLOPT_WRITEDATA, body);
    CURLcode code = curl_easy_perform(nomad->curl);
    if (code != CURLE_OK)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "cannot read Nomad's catalogue: %s",
                       curl_easy_strerror(code));
    long status = 0;
    curl_easy_getinfo(nomad->curl, CURLINFO_RESPONSE_CODE, &status);
    return status == 200 ||
           GB_FAIL(err, GB_EXECUTION_UNAVAILABLE, "Nomad answered with status %ld%s", status,
                   status == 401 || status == 403
                       ? ": cluster.nomad.token_file must hold a token that may read jobs"
                       : "");
}

bool gb_nomad_list(gb_nomad *nomad, gb_strings *addresses, gb_error *err)
{
    GB_AUTO_BUFFER body = {0};
    if (!fetch(nomad, &body, err))
        return false;
    json_auto_t *instances = json_loadb(body.data, body.length, 0, NULL);
    if (!json_is_array(instances))
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "what answers at cluster.nomad.address sent no list of services");
    for (size_t i = 0; i < json_array_size(instances); i++) {
        const json_t *instance = json_array_get(instances, i);
        const char *host = gb_json_string(json_object_get(instance, "Address"));
        json_int_t port = json_integer_value(json_object_get(instance, "Port"));
        if (!host)
            continue;
        GB_AUTO_FREE char *address = strchr(host, ':') ? gb_format("[%s]:%lld", host, port)
                                                       : gb_format("%s:%lld", host, port);
        if (gb_is_executor_address(address))
            gb_strings_add(addresses, address);
    }
    return true;
}
