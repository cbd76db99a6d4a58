#include "artifacts/store/s3_client.h"

#include "artifacts/store/s3_signature.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#define ATTEMPTS 8
#define CONNECT_ATTEMPTS 3
#define FIRST_PAUSE_MS 100U
#define LONGEST_PAUSE_MS 3200U
/* For all attempts together. It is less than the silence after which a writer counts as dead. */
#define REQUEST_TIMEOUT_MS (INT64_C(8) * 60 * 1000)
#define BUCKET_IN_HOST "{bucket}."
#define CONNECT_SECONDS 10L
#define STALL_SECONDS 60L
#define REPLY_MAX ((size_t)4 << 20)
#define IDLE_MAX 16
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

struct gb_s3_client {
    const char *scheme;
    char *host, *bucket_path, *region;
    gb_s3_key_files key_files;
    gb_buffer authorities; /* read at once, since the worker then gives up root */
    pthread_mutex_t mutex; /* for what follows */
    gb_s3_keys keys;
    CURL *idle[IDLE_MAX]; /* each keeps its connection open */
    size_t idle_count;
};

typedef struct transfer {
    CURL *curl;
    const gb_s3_request *request;
    gb_s3_reply *reply;
    size_t range_filled;
} transfer;

static bool is_name(const char *text)
{
    return text && *text && *text != '.' && !text[strspn(text, NAME_CHARACTERS)];
}

/* A scheme and a host, and nothing that could hold a secret or change what is signed. */
static bool is_endpoint(const char *text)
{
    if (!text || !(gb_starts_with(text, "http://") || gb_starts_with(text, "https://")))
        return false;
    const char *host = strstr(text, "//") + 2;
    if (gb_starts_with(host, BUCKET_IN_HOST))
        host += strlen(BUCKET_IN_HOST);
    const char *rest = host + strspn(host, NAME_CHARACTERS "[]:");
    return rest > host && (!*rest || strcmp(rest, "/") == 0);
}

static void set_address(gb_s3_client *client, const char *endpoint, const char *bucket)
{
    bool is_tls = gb_starts_with(endpoint, "https:");
    const char *host = strstr(endpoint, "//") + 2;
    bool in_host = gb_starts_with(host, BUCKET_IN_HOST);
    client->scheme = is_tls ? "https" : "http";
    client->host = in_host ? gb_format("%s%s", bucket, strchr(host, '.')) : gb_copy_string(host);
    client->host[strcspn(client->host, "/")] = '\0';
    /* A proxy may drop the usual port from Host, which would spoil the signature. */
    if (gb_ends_with(client->host, is_tls ? ":443" : ":80"))
        *strrchr(client->host, ':') = '\0';
    client->bucket_path = in_host ? gb_copy_string("/") : gb_format("/%s/", bucket);
}

bool gb_s3_client_open(const gb_s3_options *options, gb_s3_client **client, gb_error *err)
{
    const char *endpoint = options->endpoint;
    const char *region = options->region ? options->region : "us-east-1";
    if (!is_endpoint(endpoint))
        return GB_FAIL(err, GB_CONFIGURATION,
                       "the S3 endpoint must look like https://s3.example.com or "
                       "https://{bucket}.s3.example.com, with no path");
    if (!is_name(options->bucket) || !is_name(region))
        return GB_FAIL(err, GB_CONFIGURATION,
                       "the S3 bucket and region take letters, digits, '.', '_' and '-'");
    if (!options->access_key_id || !*options->access_key_id || !options->secret_access_key ||
        strpbrk(options->access_key_id, " \t\r\n"))
        return GB_FAIL(err, GB_CONFIGURATION,
                       "S3 needs an access key id, with no white space, and its secret key");
    GB_AUTO_BUFFER authorities = {0};
    if (options->ca_file && !gb_read_file(AT_FDCWD, options->ca_file, REPLY_MAX, &authorities))
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot read %s", options->ca_file);
    if (options->ca_file && authorities.length == 0)
        return GB_FAIL(err, GB_CONFIGURATION, "%s holds no certificate", options->ca_file);
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return GB_FAIL(err, GB_INTERNAL, "cannot start libcurl");
    gb_s3_client *made = gb_alloc(sizeof *made);
    *made = (gb_s3_client){.region = gb_copy_string(region), .mutex = PTHREAD_MUTEX_INITIALIZER};
    set_address(made, endpoint, options->bucket);
    gb_buffer_append_text(&made->keys.id, options->access_key_id);
    gb_buffer_append_text(&made->keys.secret, options->secret_access_key);
    gb_buffer_append(&made->authorities, authorities.data, authorities.length);
    *client = made;
    return true;
}

void gb_s3_client_free(gb_s3_client *client)
{
    if (!client)
        return;
    for (size_t i = 0; i < client->idle_count; i++)
        curl_easy_cleanup(client->idle[i]);
    curl_global_cleanup();
    gb_s3_keys_release(&client->keys);
    free(client->host);
    free(client->bucket_path);
    free(client->region);
    gb_buffer_release(&client->authorities);
    free(client);
}

/* Takes all of the files' keys, or none. */
static bool read_keys(gb_s3_client *client, gb_error *err)
{
    const gb_s3_key_files *files = &client->key_files;
    GB_AUTO_S3_KEYS keys = {0};
    if (!files->read)
        return true;
    if (!files->read(files->access_key_id, &keys.id, err) ||
        !files->read(files->secret_access_key, &keys.secret, err) ||
        (files->session_token && !files->read(files->session_token, &keys.session_token, err)))
        return false;
    GB_LOCKED(&client->mutex);
    gb_s3_keys previous = client->keys;
    client->keys = keys;
    keys = previous;
    return true;
}

bool gb_s3_client_follow_keys(gb_s3_client *client, const gb_s3_key_files *files, gb_error *err)
{
    client->key_files = *files;
    return read_keys(client, err);
}

/* Signing hashes the body, which is too slow to do under the lock. */
static gb_s3_keys copy_keys(gb_s3_client *client)
{
    gb_s3_keys copy = {0};
    GB_LOCKED(&client->mutex);
    const gb_s3_keys *keys = &client->keys;
    gb_buffer_append(&copy.id, keys->id.data, keys->id.length);
    gb_buffer_append(&copy.secret, keys->secret.data, keys->secret.length);
    gb_buffer_append(&copy.session_token, keys->session_token.data, keys->session_token.length);
    return copy;
}

static CURL *take_handle(gb_s3_client *client)
{
    GB_LOCKED(&client->mutex);
    return client->idle_count ? client->idle[--client->idle_count] : curl_easy_init();
}

static void give_handle(gb_s3_client *client, CURL *curl)
{
    curl_easy_reset(curl);
    GB_LOCKED(&client->mutex);
    if (client->idle_count < IDLE_MAX)
        client->idle[client->idle_count++] = curl;
    else
        curl_easy_cleanup(curl);
}

static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)context;
    (void)purpose;
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

static size_t receive(char *data, size_t unit, size_t size, void *context)
{
    (void)unit;
    transfer *state = context;
    const gb_s3_request *request = state->request;
    curl_easy_getinfo(state->curl, CURLINFO_RESPONSE_CODE, &state->reply->status);
    if (request->range_size && state->reply->status < 300) {
        if (size > request->range_size - state->range_filled)
            return 0;
        memcpy((char *)request->range + state->range_filled, data, size);
        state->range_filled += size;
    } else {
        if (size > REPLY_MAX - state->reply->body.length)
            return 0;
        gb_buffer_append(&state->reply->body, data, size);
    }
    return size;
}

static void set_client_options(const gb_s3_client *client, CURL *curl)
{
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L * 1024);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    if (client->authorities.length) {
        struct curl_blob blob = {client->authorities.data, client->authorities.length,
                                 CURL_BLOB_NOCOPY};
        curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &blob);
        curl_easy_setopt(curl, CURLOPT_CAINFO, NULL);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
}

/* A bucket with Object Lock refuses bytes that come without it. */
static void add_md5(const gb_s3_message *message, gb_strings *headers)
{
    unsigned char md5[EVP_MAX_MD_SIZE];
    size_t size = 0;
    /* It protects nothing here, so a host in FIPS mode may use it too. */
    if (!EVP_Q_digest(NULL, "MD5", "-fips", message->body, message->body_size, md5, &size))
        return;
    GB_AUTO_BUFFER line = {0};
    gb_buffer_append_text(&line, "Content-MD5: ");
    gb_append_base64(&line, md5, size);
    gb_strings_add(headers, line.data);
}

/* Returns the headers, which must outlive the transfer. */
static struct curl_slist *set_request_options(gb_s3_client *client, const gb_s3_request *request,
                                              CURL *curl)
{
    GB_AUTO_FREE char *path =
        gb_format("%s%s", client->bucket_path, request->key ? request->key : "");
    const char *query = request->query ? request->query : "";
    const void *body = request->body ? request->body : "";
    gb_s3_message message = {client->region, request->method,   client->host, path, query,
                             body,           request->body_size};
    GB_AUTO_S3_KEYS keys = copy_keys(client);
    GB_AUTO_STRINGS lines = {0};
    gb_s3_sign(&keys, &message, &lines);
    if (strcmp(request->method, "PUT") == 0)
        add_md5(&message, &lines);
    struct curl_slist *headers = NULL;
    for (size_t i = 0; i < lines.count; i++)
        headers = curl_slist_append(headers, lines.items[i]);

    GB_AUTO_FREE char *url =
        gb_format("%s://%s%s%s%s", client->scheme, client->host, path, *query ? "?" : "", query);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    if (!request->awaited) {
        curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1024L);
        curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);
    }
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    if (strcmp(request->method, "HEAD") == 0)
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    if (request->method[0] == 'P') { /* PUT or POST */
        headers = curl_slist_append(headers, "Content-Type: application/octet-stream");
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body_size);
    }
    if (request->range_size) {
        char range[64];
        snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, request->range_start,
                 request->range_start + request->range_size - 1);
        curl_easy_setopt(curl, CURLOPT_RANGE, range);
    }
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    return headers;
}

static const char *header_of(CURL *curl, const char *name)
{
    struct curl_header *header = NULL;
    return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) ? "" : header->value;
}

static CURLcode perform(gb_s3_client *client, const gb_s3_request *request, gb_s3_reply *reply,
                        int64_t deadline)
{
    CURL *curl = take_handle(client);
    if (!curl)
        return CURLE_FAILED_INIT;
    transfer state = {curl, request, reply, 0};
    set_client_options(client, curl);
    struct curl_slist *headers = set_request_options(client, request, curl);
    if (request->awaited)
        curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)gb_poll_timeout(deadline) + 1);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &state);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply->status);
    GB_SET_STRING(reply->etag, header_of(curl, "ETag"));
    const char *total = strchr(header_of(curl, "Content-Range"), '/');
    reply->object_size = strtoull(total ? total + 1 : header_of(curl, "Content-Length"), NULL, 10);
    reply->is_marker = strcmp(header_of(curl, "x-amz-delete-marker"), "true") == 0;
    give_handle(client, curl);
    curl_slist_free_all(headers);
    return code;
}

static bool says(const gb_s3_reply *reply, const char *text)
{
    return reply->body.data && strstr(reply->body.data, text);
}

static bool is_success(const gb_s3_request *request, const gb_s3_reply *reply)
{
    return reply->status < 300 && !says(reply, "<Error>") &&
           (!request->awaited || says(reply, request->awaited));
}

/* How often a request that fails in this way is worth sending. */
static int attempts_for(CURLcode code, const gb_s3_reply *reply)
{
    long status = reply->status;
    switch (code) {
    case CURLE_OK:
        break;
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        return ATTEMPTS;
    case CURLE_OPERATION_TIMEDOUT:
        return 1;
    default:
        return CONNECT_ATTEMPTS;
    }
    bool passes = status < 300 || status == 408 || status == 429 ||
                  (status >= 500 && status != 501 && status != 507) ||
                  says(reply, "<Code>RequestTimeout<") || says(reply, "<Code>OperationAborted<");
    return passes ? ATTEMPTS : 1;
}

/* Half of the pause is random, so that requests that failed together do not return together. */
static void pause_after(int attempt)
{
    unsigned half = GB_MIN(FIRST_PAUSE_MS << (attempt - 1), LONGEST_PAUSE_MS) / 2, noise;
    gb_random(&noise, sizeof noise);
    poll(NULL, 0, (int)(half + noise % half));
}

/* Only the code is repeated: a server's message may quote the signed request. */
static bool explain(const gb_s3_reply *reply, gb_error *err)
{
    const char *cursor = reply->body.data;
    GB_AUTO_FREE char *element = gb_s3_element(&cursor, "Code");
    const char *code = is_name(element) ? element : "with no code";
    if (reply->status == 404 && strcmp(code, "NoSuchBucket") != 0)
        return GB_FAIL(err, GB_NOT_FOUND, "the artifact store has no such object");
    if (reply->status == 507 || strstr(code, "Quota") || strstr(code, "StorageFull"))
        return GB_FAIL(
            err, GB_QUOTA_EXCEEDED,
            "the artifact store is full: delete artifacts, or give the bucket more room");
    return GB_FAIL(err, GB_STORE_UNAVAILABLE, "the artifact store answered %ld %.64s: %s",
                   reply->status, code,
                   reply->status >= 300 && reply->status < 500
                       ? "check its endpoint, bucket, region and keys, and this host's clock"
                       : "try again later");
}

bool gb_s3_send(gb_s3_client *client, const gb_s3_request *request, gb_s3_reply *reply,
                gb_error *err)
{
    int64_t deadline = gb_now_ms() + REQUEST_TIMEOUT_MS;
    for (int attempt = 1;; attempt++) {
        gb_s3_reply_release(reply);
        gb_error unread;
        bool has_current_keys = read_keys(client, &unread);
        CURLcode code = perform(client, request, reply, deadline);
        if (code == CURLE_OK && is_success(request, reply))
            return true;
        if (!has_current_keys && (reply->status == 400 || reply->status == 403))
            GB_LOG(GB_ERROR, "artifact.keys_not_read", GB_TEXT("message", unread.message));
        if (attempt < attempts_for(code, reply) && gb_now_ms() < deadline)
            pause_after(attempt);
        else if (code == CURLE_OK)
            return explain(reply, err);
        else
            return GB_FAIL(err, GB_STORE_UNAVAILABLE, "cannot reach the artifact store: %s",
                           curl_easy_strerror(code));
    }
}

void gb_s3_reply_release(gb_s3_reply *reply)
{
    gb_buffer_release(&reply->body);
    *reply = (gb_s3_reply){0};
}

/* Undoes, in place, the escapes that XML writers use for printable characters. */
static char *unescape(char *text)
{
    static const struct {
        const char *entity;
        char plain;
    } escapes[] = {{"&amp;", '&'},   {"&lt;", '<'},  {"&gt;", '>'},   {"&quot;", '"'},
                   {"&apos;", '\''}, {"&#34;", '"'}, {"&#39;", '\''}, {"&#43;", '+'}};
    char *to = text;
    for (const char *from = text; *from;) {
        size_t i = 0;
        while (i < GB_COUNT(escapes) && !gb_starts_with(from, escapes[i].entity))
            i++;
        if (i < GB_COUNT(escapes)) {
            *to++ = escapes[i].plain;
            from += strlen(escapes[i].entity);
        } else {
            *to++ = *from++;
        }
    }
    *to = '\0';
    return text;
}

char *gb_s3_element(const char **cursor, const char *name)
{
    GB_AUTO_FREE char *tag = gb_format("<%s>", name);
    const char *start = *cursor ? strstr(*cursor, tag) : NULL;
    if (!start)
        return NULL;
    start += strlen(tag);
    *cursor = start + strcspn(start, "<");
    return unescape(gb_copy_bytes(start, (size_t)(*cursor - start)));
}

char *gb_s3_escape(const char *text)
{
    char *escaped = curl_easy_escape(NULL, text, 0);
    char *copy = gb_copy_string(escaped ? escaped : "");
    curl_free(escaped);
    return copy;
}
