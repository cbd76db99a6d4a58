/* The S3 store. An object that fits one part goes in one request, and a larger one as a multipart
 * upload. Either way it shows whole or not at all. */
#include "artifacts/store/adapter.h"
#include "artifacts/store/s3_client.h"
#include "base/error.h"

#include <string.h>

/* The least that S3 takes. Its 10,000 parts then cover GB_ARTIFACT_BYTES_MAX. */
#define PART_SIZE ((size_t)5 << 20)

typedef struct s3_store {
    gb_artifact_store base;
    gb_s3_client *client;
} s3_store;

typedef struct s3_sink {
    gb_object_sink base;
    gb_s3_client *client;
    gb_storage_key key;
    char *part;
    size_t part_size;
    char *upload; /* the query that names the multipart upload, once there is one */
    unsigned parts;
    gb_buffer manifest;
    bool committed;
} s3_sink;

static gb_s3_client *client_of(gb_artifact_store *store)
{
    return ((s3_store *)store)->client;
}

/* For a request that names no object that could be missing. */
static bool demand(gb_s3_client *client, gb_s3_request request, gb_s3_reply *reply, gb_error *err)
{
    if (gb_s3_send(client, &request, reply, err))
        return true;
    if (err->status == GB_NOT_FOUND)
        return GB_FAIL(err, GB_STORE_UNAVAILABLE,
                       "the artifact store answered 404: check its endpoint and bucket");
    return false;
}

static bool delete_for_reply(gb_s3_client *client, const char *key, const char *query,
                             gb_s3_reply *reply, gb_error *err)
{
    gb_error failure;
    if (gb_s3_send(client, &(gb_s3_request){"DELETE", key, .query = query}, reply, &failure) ||
        failure.status == GB_NOT_FOUND)
        return true;
    *err = failure;
    return false;
}

static bool send_delete(gb_s3_client *client, const char *key, const char *query, gb_error *err)
{
    GB_AUTO_S3_REPLY reply = {0};
    return delete_for_reply(client, key, query, &reply, err);
}

/* The query for the next upload that a reply names, or NULL. */
static char *next_upload(const char **cursor)
{
    GB_AUTO_FREE char *id = gb_s3_element(cursor, "UploadId");
    GB_AUTO_FREE char *escaped = id ? gb_s3_escape(id) : NULL;
    return id ? gb_format("uploadId=%s", escaped) : NULL;
}

static bool start_upload(s3_sink *sink, gb_error *err)
{
    GB_AUTO_S3_REPLY reply = {0};
    if (!demand(sink->client, (gb_s3_request){"POST", sink->key.text, .query = "uploads="}, &reply,
                err))
        return false;
    const char *cursor = reply.body.data;
    sink->upload = next_upload(&cursor);
    gb_buffer_append_text(&sink->manifest, "<CompleteMultipartUpload>");
    return sink->upload ||
           GB_FAIL(err, GB_STORE_UNAVAILABLE, "the artifact store's endpoint does not speak S3");
}

/* Sends what is buffered: as a part with `query`, else as the whole object. */
static bool put(s3_sink *sink, const char *query, gb_s3_reply *reply, gb_error *err)
{
    gb_s3_request request = {"PUT", sink->key.text, query, sink->part,
                             .body_size = sink->part_size};
    if (!demand(sink->client, request, reply, err))
        return false;
    sink->part_size = 0;
    /* Any web server can say 200. */
    return *reply->etag ||
           GB_FAIL(err, GB_STORE_UNAVAILABLE, "the artifact store's endpoint does not speak S3");
}

static bool send_part(s3_sink *sink, gb_error *err)
{
    if (!sink->upload && !start_upload(sink, err))
        return false;
    GB_AUTO_FREE char *query = gb_format("partNumber=%u&%s", ++sink->parts, sink->upload);
    GB_AUTO_S3_REPLY reply = {0};
    if (!put(sink, query, &reply, err))
        return false;
    gb_buffer_printf(&sink->manifest, "<Part><PartNumber>%u</PartNumber><ETag>%s</ETag></Part>",
                     sink->parts, reply.etag);
    return true;
}

static bool write_sink(gb_object_sink *base, const void *data, size_t size, gb_error *err)
{
    s3_sink *sink = (s3_sink *)base;
    for (size_t done = 0; done < size;) {
        if (sink->part_size == PART_SIZE && !send_part(sink, err))
            return false;
        size_t piece = GB_MIN(size - done, PART_SIZE - sink->part_size);
        memcpy(sink->part + sink->part_size, (const char *)data + done, piece);
        sink->part_size += piece;
        done += piece;
    }
    return true;
}

static bool complete_upload(s3_sink *sink, gb_s3_reply *reply, gb_error *err)
{
    if (!send_part(sink, err))
        return false;
    gb_buffer_append_text(&sink->manifest, "</CompleteMultipartUpload>");
    gb_s3_request request = {"POST",
                             sink->key.text,
                             sink->upload,
                             sink->manifest.data,
                             .body_size = sink->manifest.length,
                             .awaited = "<CompleteMultipartUploadResult"};
    if (demand(sink->client, request, reply, err))
        return true;
    /* An attempt whose reply was lost may have completed it. Nobody else writes this key. */
    gb_error ignored;
    return reply->status == 404 &&
           gb_s3_send(sink->client, &(gb_s3_request){"HEAD", .key = sink->key.text}, reply,
                      &ignored);
}

static bool commit_sink(gb_object_sink *base, gb_error *err)
{
    s3_sink *sink = (s3_sink *)base;
    GB_AUTO_S3_REPLY reply = {0};
    sink->committed =
        sink->upload ? complete_upload(sink, &reply, err) : put(sink, NULL, &reply, err);
    return sink->committed;
}

/* What a failure leaves here, the sweeper removes. */
static void free_sink(gb_object_sink *base)
{
    s3_sink *sink = (s3_sink *)base;
    gb_error ignored;
    if (sink->upload && !sink->committed)
        send_delete(sink->client, sink->key.text, sink->upload, &ignored);
    free(sink->part);
    free(sink->upload);
    gb_buffer_release(&sink->manifest);
    free(sink);
}

static bool create(gb_artifact_store *store, const gb_storage_key *key, gb_object_sink **made,
                   gb_error *err)
{
    (void)err;
    s3_sink *sink = gb_alloc(sizeof *sink);
    *sink = (s3_sink){.base = {write_sink, commit_sink, free_sink},
                      .client = client_of(store),
                      .key = *key,
                      .part = gb_resize(NULL, PART_SIZE, 1)};
    *made = &sink->base;
    return true;
}

static bool read_object(gb_artifact_store *store, const gb_storage_key *key, uint64_t offset,
                        void *data, size_t size, uint64_t *object_size, gb_error *err)
{
    gb_s3_request get = {"GET", key->text, .range = data, .range_start = offset,
                         .range_size = size};
    gb_s3_request head = {"HEAD", .key = key->text};
    GB_AUTO_S3_REPLY reply = {0};
    gb_error failure;
    /* A range past the object's end is refused with 416, and an empty one cannot be written. */
    if (!gb_s3_send(client_of(store), size ? &get : &head, &reply, &failure) &&
        (reply.status != 416 || !gb_s3_send(client_of(store), &head, &reply, &failure))) {
        *err = failure;
        return false;
    }
    *object_size = reply.object_size;
    return true;
}

/* Versions are left alone where a lock, the keys' rights or the server's abilities say so. */
static bool is_declined(const gb_s3_reply *reply)
{
    long status = reply->status;
    return status == 400 || status == 403 || status == 405 || status == 501;
}

/* An element of the next `entry` in a list of versions, or NULL. `*cursor` moves into the entry. */
static char *next_entry(const char **cursor, const char *entry, const char *name)
{
    GB_AUTO_FREE char *found = gb_s3_element(cursor, entry);
    const char *inside = *cursor;
    return found ? gb_s3_element(&inside, name) : NULL;
}

/* Deletes each `entry` of `key` on the page. */
static bool delete_entries(gb_s3_client *client, const gb_s3_reply *page, const char *entry,
                           const char *key, bool *all_gone, gb_error *err)
{
    for (const char *cursor = page->body.data;;) {
        GB_AUTO_FREE char *owner = next_entry(&cursor, entry, "Key");
        const char *inside = cursor;
        GB_AUTO_FREE char *id = owner ? gb_s3_element(&inside, "VersionId") : NULL;
        if (!id)
            return true;
        if (strcmp(owner, key) != 0)
            continue;
        GB_AUTO_FREE char *escaped = gb_s3_escape(id);
        GB_AUTO_FREE char *query = gb_format("versionId=%s", escaped);
        GB_AUTO_S3_REPLY reply = {0};
        if (delete_for_reply(client, key, query, &reply, err))
            continue;
        if (!is_declined(&reply))
            return false;
        *all_gone = false;
    }
}

/* In a versioned bucket, a DELETE only hides the bytes behind a marker, and each further one adds a
 * marker that the keys may be unable to remove. So none is sent for an object that does not show.
 */
static bool hide_object(gb_s3_client *client, const char *key, bool *may_have_versions,
                        gb_error *err)
{
    GB_AUTO_S3_REPLY reply = {0};
    gb_error ignored;
    gb_s3_send(client, &(gb_s3_request){"HEAD", .key = key}, &reply, &ignored);
    *may_have_versions = true;
    if (reply.status == 404)
        return true;
    if (!delete_for_reply(client, key, NULL, &reply, err))
        return false;
    *may_have_versions = reply.is_marker;
    return true;
}

/* The marker stays for as long as any bytes do, so that a later scan finds them. */
static bool delete_object(gb_s3_client *client, const char *key, bool *freed, gb_error *err)
{
    bool may_have_versions;
    if (!hide_object(client, key, &may_have_versions, err))
        return false;
    *freed = !may_have_versions;
    if (*freed)
        return true;
    GB_AUTO_FREE char *prefix = gb_s3_escape(key);
    GB_AUTO_FREE char *query = gb_format("prefix=%s&versions=", prefix);
    GB_AUTO_S3_REPLY page = {0};
    if (!demand(client, (gb_s3_request){"GET", .query = query}, &page, err))
        return is_declined(&page);
    *freed = page.body.data && !strstr(page.body.data, "<IsTruncated>true");
    return delete_entries(client, &page, "Version", key, freed, err) &&
           (!*freed || delete_entries(client, &page, "DeleteMarker", key, freed, err));
}

static bool remove_object(gb_artifact_store *store, const gb_storage_key *key, bool *freed,
                          gb_error *err)
{
    GB_AUTO_FREE char *prefix = gb_s3_escape(key->text);
    GB_AUTO_FREE char *query = gb_format("prefix=%s&uploads=", prefix);
    GB_AUTO_S3_REPLY reply = {0};
    if (!demand(client_of(store), (gb_s3_request){"GET", .query = query}, &reply, err))
        return false;
    for (const char *cursor = reply.body.data;;) {
        GB_AUTO_FREE char *upload = next_upload(&cursor);
        if (!upload)
            return delete_object(client_of(store), key->text, freed, err);
        if (!send_delete(client_of(store), key->text, upload, err))
            return false;
    }
}

static bool offer_keys(const gb_s3_reply *page, const gb_artifact_scan *scan, gb_error *err)
{
    for (const char *cursor = page->body.data;;) {
        GB_AUTO_FREE char *key = gb_s3_element(&cursor, "Key");
        if (!key)
            return true;
        if (!gb_scan_offer(scan, key, err))
            return false;
    }
}

/* The query for the page after this one, or NULL after the last. */
static char *next_page(const gb_s3_reply *page, const char *element, const char *parameter,
                       const char *listing)
{
    const char *cursor = page->body.data;
    GB_AUTO_FREE char *token = gb_s3_element(&cursor, element);
    GB_AUTO_FREE char *escaped = token && *token ? gb_s3_escape(token) : NULL;
    return escaped ? gb_format("%s=%s&%s", parameter, escaped, listing) : NULL;
}

/* Offers the objects that a delete marker hides. */
static bool scan_markers(gb_s3_client *client, const gb_artifact_scan *scan, gb_error *err)
{
    GB_AUTO_S3_REPLY page = {0};
    for (char *next = gb_copy_string("versions="); next;
         next = next_page(&page, "NextKeyMarker", "key-marker", "versions=")) {
        GB_AUTO_FREE char *query = next;
        if (!demand(client, (gb_s3_request){"GET", .query = query}, &page, err))
            return is_declined(&page);
        const char *cursor = page.body.data;
        for (char *found; (found = next_entry(&cursor, "DeleteMarker", "Key"));) {
            GB_AUTO_FREE char *key = found;
            if (!gb_scan_offer(scan, key, err))
                return false;
        }
        if (!cursor || !strstr(page.body.data, "<IsTruncated>true"))
            break;
    }
    return true;
}

/* One page of unfinished uploads is enough: the next scan finds any others. */
static bool scan_store(gb_artifact_store *store, const gb_artifact_scan *scan, gb_error *err)
{
    GB_AUTO_S3_REPLY page = {0};
    for (char *next = gb_copy_string("list-type=2"); next;
         next = next_page(&page, "NextContinuationToken", "continuation-token", "list-type=2")) {
        GB_AUTO_FREE char *query = next;
        if (!demand(client_of(store), (gb_s3_request){"GET", .query = query}, &page, err) ||
            !offer_keys(&page, scan, err))
            return false;
    }
    return demand(client_of(store), (gb_s3_request){"GET", .query = "uploads="}, &page, err) &&
           offer_keys(&page, scan, err) && scan_markers(client_of(store), scan, err);
}

static bool enrol(gb_artifact_store *store, const char *catalog_id, size_t *catalogs, gb_error *err)
{
    GB_AUTO_FREE char *key = gb_format(GB_CATALOGS_DIRECTORY "/%s", catalog_id);
    gb_s3_request list = {"GET", .query = "list-type=2&prefix=" GB_CATALOGS_DIRECTORY "%2F"};
    GB_AUTO_S3_REPLY reply = {0};
    if (!demand(client_of(store), list, &reply, err))
        return false;
    bool is_listed = reply.body.data && strstr(reply.body.data, key);
    *catalogs = is_listed ? 0 : 1;
    for (const char *at = reply.body.data; at && (at = strstr(at, "<Key>")); at++)
        ++*catalogs;
    return is_listed || demand(client_of(store), (gb_s3_request){"PUT", .key = key}, &reply, err);
}

static void free_store(gb_artifact_store *store)
{
    gb_s3_client_free(client_of(store));
    free(store);
}

static const struct gb_artifact_store_methods methods = {
    .read_size = 4 * GB_ARTIFACT_BLOCK_SIZE,
    .create = create,
    .read = read_object,
    .remove = remove_object,
    .scan = scan_store,
    .enrol = enrol,
    .free = free_store,
};

bool gb_artifact_store_follow_keys(gb_artifact_store *store, const gb_s3_key_files *files,
                                   gb_error *err)
{
    return gb_s3_client_follow_keys(client_of(store), files, err);
}

bool gb_artifact_store_open_s3(const gb_s3_options *options, uint64_t max_bytes,
                               gb_artifact_store **store, gb_error *err)
{
    gb_s3_options current;
    gb_s3_client *client = NULL;
    if (!gb_read_sized(&current, sizeof current, options, err) ||
        !gb_settle_max_bytes(&max_bytes, err) || !gb_s3_client_open(&current, &client, err))
        return false;
    s3_store *made = gb_alloc(sizeof *made);
    *made = (s3_store){{&methods, max_bytes}, client};
    *store = &made->base;
    return true;
}
