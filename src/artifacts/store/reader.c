/* Bytes on their way out, a window at a time. With block digests each window is checked before it
 * is given. With only a reference, the last window waits for the digest of the whole. */
#include "artifacts/store/adapter.h"
#include "base/digest.h"
#include "base/error.h"

#include <string.h>

struct gb_artifact_reader {
    gb_artifact_store *store;
    gb_storage_key key;
    gb_artifact_ref ref;
    char *blocks;     /* either this */
    gb_digest *whole; /* or this */
    uint64_t position, end;
    char *window;
    uint64_t window_start, window_end;
    gb_error failure; /* a reader that has failed gives nothing more */
};

static bool corrupt(const gb_artifact_reader *reader, const char *how, gb_error *err)
{
    return GB_FAIL(err, GB_ARTIFACT_INTEGRITY,
                   "the stored bytes of artifact %s %s: restore them from a backup, or delete the "
                   "artifact and make it again",
                   reader->ref.artifact_id, how);
}

static bool blocks_match(const gb_artifact_reader *reader, uint64_t start, size_t size)
{
    const char *expected = reader->blocks + start / GB_ARTIFACT_BLOCK_SIZE * GB_BLOCK_DIGEST_LENGTH;
    for (size_t at = 0; at < size; at += GB_ARTIFACT_BLOCK_SIZE) {
        char hex[GB_SHA256_SIZE];
        gb_sha256(reader->window + at, GB_MIN(size - at, GB_ARTIFACT_BLOCK_SIZE), hex);
        if (memcmp(hex, expected, GB_BLOCK_DIGEST_LENGTH) != 0)
            return false;
        expected += GB_BLOCK_DIGEST_LENGTH;
    }
    return true;
}

static bool whole_may_match(gb_artifact_reader *reader, uint64_t start, size_t size)
{
    gb_digest_update(reader->whole, reader->window, size);
    if (start + size < reader->ref.size_bytes)
        return true;
    char hex[GB_SHA256_SIZE];
    gb_digest_finish(reader->whole, hex);
    return strcmp(hex, reader->ref.sha256) == 0;
}

static uint64_t blocks_in(uint64_t size)
{
    return (size + GB_ARTIFACT_BLOCK_SIZE - 1) / GB_ARTIFACT_BLOCK_SIZE;
}

/* Reads whole blocks, from the one that holds the position. No window is larger than the first. */
static bool fill(gb_artifact_reader *reader, gb_error *err)
{
    const struct gb_artifact_store_methods *methods = reader->store->methods;
    uint64_t start = reader->position - reader->position % GB_ARTIFACT_BLOCK_SIZE;
    uint64_t end = GB_MIN(blocks_in(reader->end) * GB_ARTIFACT_BLOCK_SIZE, reader->ref.size_bytes);
    size_t size = GB_MIN(end - start, methods->read_size);
    if (!reader->window)
        reader->window = gb_resize(NULL, size + 1, 1);
    uint64_t object_size = 0;
    if (!methods->read(reader->store, &reader->key, start, reader->window, size, &object_size, err))
        return false;
    if (object_size != reader->ref.size_bytes)
        return corrupt(reader, "have the wrong size", err);
    if (reader->blocks ? !blocks_match(reader, start, size) : !whole_may_match(reader, start, size))
        return corrupt(reader, "do not match their checksum", err);
    reader->window_start = start;
    reader->window_end = start + size;
    return true;
}

bool gb_artifact_reader_open_range(gb_artifact_store *store, const char *tenant_id,
                                   const gb_artifact_ref *ref, const char *blocks, uint64_t offset,
                                   uint64_t length, gb_artifact_reader **reader, gb_error *err)
{
    if (offset > ref->size_bytes || length > ref->size_bytes - offset)
        return GB_FAIL(err, GB_BAD_REQUEST, "the range lies outside the artifact");
    GB_AUTO(gb_artifact_reader) *made = gb_alloc(sizeof *made);
    *made = (gb_artifact_reader){.store = store,
                                 .ref = *ref,
                                 .blocks = blocks ? gb_copy_string(blocks) : NULL,
                                 .whole = blocks ? NULL : gb_digest_new(),
                                 .position = offset,
                                 .end = offset + length};
    if (blocks && strlen(blocks) != blocks_in(ref->size_bytes) * GB_BLOCK_DIGEST_LENGTH)
        return corrupt(made, "have lost their checksums", err);
    if (!gb_derive_key(tenant_id, ref->artifact_id, &made->key, err) || !fill(made, err))
        return false;
    *reader = GB_TAKE(made);
    return true;
}

bool gb_artifact_reader_open(gb_artifact_store *store, const char *tenant_id,
                             const gb_artifact_ref *ref, gb_artifact_reader **reader, gb_error *err)
{
    return gb_artifact_reader_open_range(store, tenant_id, ref, NULL, 0, ref->size_bytes, reader,
                                         err);
}

bool gb_artifact_reader_read(gb_artifact_reader *reader, void *data, size_t capacity, size_t *got,
                             gb_error *err)
{
    if (capacity == 0)
        return GB_FAIL(err, GB_BAD_REQUEST, "a read needs room for at least one byte");
    bool is_spent = reader->position == reader->window_end && reader->position < reader->end;
    if (reader->failure.status != GB_OK || (is_spent && !fill(reader, &reader->failure))) {
        *err = reader->failure;
        return false;
    }
    *got = GB_MIN(capacity, GB_MIN(reader->window_end, reader->end) - reader->position);
    memcpy(data, reader->window + (reader->position - reader->window_start), *got);
    reader->position += *got;
    return true;
}

void gb_artifact_reader_free(gb_artifact_reader *reader)
{
    if (!reader)
        return;
    free(reader->blocks);
    gb_digest_free(reader->whole);
    free(reader->window);
    free(reader);
}
