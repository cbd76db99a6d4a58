#include "artifacts/store/s3_client.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/text.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#define ATTEMPTS 3
#define BACKOFF_MS 100
#define CONNECT_SECONDS 10L
#define STALL_SECONDS 60L
#define REPLY_MAX ((size_t)4 << 20)
#define IDLE_MAX 16
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

struct gb_s3_client {
    char *bucket_url, *signing, *access_key_id, *secret_access_key;
    gb_buffer authorities; /* read at once, since the worker then gives up root */
    pthread_mutex_t mutex;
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
    const char *host = strstr(text, "//") + 2, *rest = host + strspn(host, NAME_CHARACTERS "[]:");
    return rest > host && (!*rest || strcmp(rest, "/") == 0);
}

bool gb_s3_client_open(const gb_s3_options *options, gb_s3_client **client, gb_error *err)
{
    const char *endpoint = options->endpoint;
    const char *region = options->region ? options->region : "us-east-1";
    if (!is_endpoint(endpoint))
        return GB_FAIL(err, GB_CONFIGURATION,
                       "the S3 endpoint must look like https://s3.example.com, with no path");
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
    *made = (gb_s3_client){
        .bucket_url =
            gb_format("%s%s%s", endpoint, gb_ends_with(endpoint, "/") ? "" : "/", options->bucket),
        .signing = gb_format("aws:amz:%s:s3", region),
        .access_key_id = gb_copy_string(options->access_key_id),
        .secret_access_key = gb_copy_string(options->secret_access_key),
        .mutex = PTHREAD_MUTEX_INITIALIZER};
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
    explicit_bzero(client->secret_access_key, strlen(client->secret_access_key));
    free(client->bucket_url);
    free(client->signing);
    free(client->access_key_id);
    free(client->secret_access_key);
    gb_buffer_release(&client->authorities);
    free(client);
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
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, client->signing);
    curl_easy_setopt(curl, CURLOPT_USERNAME, client->access_key_id);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, client->secret_access_key);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1024L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);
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

/* The body's digest is signed, so the server refuses bytes that changed on the way. */
static struct curl_slist *set_request_options(const gb_s3_request *request, CURL *curl)
{
    const void *body = request->body ? request->body : "";
    char digest[GB_SHA256_SIZE], range[64];
    gb_sha256(body, request->body_size, digest);
    GB_AUTO_FREE char *digest_header = gb_format("x-amz-content-sha256: %s", digest);
    struct curl_slist *headers = curl_slist_append(NULL, digest_header);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    if (strcmp(request->method, "HEAD") == 0)
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    if (request->method[0] == 'P') { /* PUT or POST */
        headers = curl_slist_append(headers, "Content-Type: application/octet-stream");
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body_size);
    }
    if (request->range_size) {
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

static CURLcode perform(gb_s3_client *client, const gb_s3_request *request, gb_s3_reply *reply)
{
    CURL *curl = take_handle(client);
    if (!curl)
        return CURLE_FAILED_INIT;
    transfer state = {curl, request, reply, 0};
    GB_AUTO_FREE char *url =
        gb_format("%s/%s%s%s", client->bucket_url, request->key ? request->key : "",
                  request->query ? "?" : "", request->query ? request->query : "");
    set_client_options(client, curl);
    struct curl_slist *headers = set_request_options(request, curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &state);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply->status);
    GB_SET_STRING(reply->etag, header_of(curl, "ETag"));
    const char *total = strchr(header_of(curl, "Content-Range"), '/');
    reply->object_size = strtoull(total ? total + 1 : header_of(curl, "Content-Length"), NULL, 10);
    give_handle(client, curl);
    curl_slist_free_all(headers);
    return code;
}

/* Completing an upload can fail after its status, 200, has been sent. */
static bool is_refusal(const gb_s3_reply *reply)
{
    return reply->status >= 300 || (reply->body.data && strstr(reply->body.data, "<Error>"));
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
    for (int attempt = 1;; attempt++) {
        gb_s3_reply_release(reply);
        CURLcode code = perform(client, request, reply);
        if (code == CURLE_OK && !is_refusal(reply))
            return true;
        bool may_pass = code == CURLE_OK
                            ? reply->status < 300 || reply->status == 429 || reply->status >= 500
                            : code != CURLE_OPERATION_TIMEDOUT;
        if (may_pass && attempt < ATTEMPTS)
            poll(NULL, 0, BACKOFF_MS * attempt * attempt);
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

char *gb_s3_element(const char **cursor, const char *name)
{
    GB_AUTO_FREE char *tag = gb_format("<%s>", name);
    const char *start = *cursor ? strstr(*cursor, tag) : NULL;
    if (!start)
        return NULL;
    start += strlen(tag);
    *cursor = start + strcspn(start, "<");
    return gb_copy_bytes(start, (size_t)(*cursor - start));
}

char *gb_s3_escape(const char *text)
{
    char *escaped = curl_easy_escape(NULL, text, 0);
    char *copy = gb_copy_string(escaped ? escaped : "");
    curl_free(escaped);
    return copy;
}
