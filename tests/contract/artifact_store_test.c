/* The contract of an artifact store and of its writer. See support/stores.h for which store. */
#include "base/buffer.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/id.h"
#include "support/check.h"
#include "support/stores.h"

#include <string.h>

#define CAP (11 * MIB) /* three parts on S3 */
#define ABOUT(...) GB_INIT(gb_artifact_metadata, .tenant_id = "acme", .filename = "f", __VA_ARGS__)

static gb_artifact_store *store;
static char *bytes;

static int set_up(void **state)
{
    (void)state;
    store = open_store_under_test(CAP);
    bytes = random_bytes(CAP + 1);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    delete_objects(store);
    gb_artifact_store_free(store);
    free(bytes);
    return 0;
}

/* The source does not tell its size. */
static bool put(size_t size, gb_artifact_metadata metadata, gb_artifact_ref *ref, gb_error *err)
{
    gb_artifact_span span = {bytes, size};
    gb_artifact_source source = gb_artifact_span_source(&span);
    source.size_bytes = 0;
    return gb_artifact_store_put(store, &source, &metadata, ref, err);
}

static bool drain(gb_artifact_reader *reader, gb_buffer *into, gb_error *err)
{
    for (size_t got = 1; got > 0; gb_buffer_commit(into, got))
        if (!gb_artifact_reader_read(reader, gb_buffer_reserve(into, 99999), 99999, &got, err))
            return false;
    return true;
}

static bool get(const gb_artifact_ref *ref, gb_buffer *into, gb_error *err)
{
    GB_AUTO(gb_artifact_reader) *reader = NULL;
    return gb_artifact_reader_open(store, "acme", ref, &reader, err) && drain(reader, into, err);
}

static void bytes_come_back_at_every_boundary(void **state)
{
    (void)state;
    static const size_t sizes[] = {0, 1, MIB, MIB + 1, 5 * MIB, 5 * MIB + 1, CAP};
    for (size_t i = 0; i < GB_COUNT(sizes); i++) {
        char sha256[GB_SHA256_SIZE];
        gb_sha256(bytes, sizes[i], sha256);
        gb_artifact_ref ref;
        GB_AUTO_BUFFER back = {0};
        ASSERT_OK(put(sizes[i], ABOUT(.sha256 = sha256), &ref, &err) && get(&ref, &back, &err));
        assert_string_equal(ref.sha256, sha256);
        assert_string_equal(ref.media_type, "application/octet-stream");
        assert_int_equal(ref.artifact_id[14], '7');
        assert_int_equal(back.length, sizes[i]);
        assert_int_equal(memcmp(back.data, bytes, sizes[i]), 0);
    }
    assert_int_equal(count_objects(store), GB_COUNT(sizes));
}

static bool break_off(void *span, void *data, size_t capacity, size_t *got, gb_error *err)
{
    return gb_artifact_span_source(span).read(span, data, capacity, got, err) &&
           (*got > 0 || GB_FAIL(err, GB_WORKSPACE_LOST, "gone"));
}

static void a_bad_stream_stores_nothing(void **state)
{
    (void)state;
    char other[GB_SHA256_SIZE];
    gb_sha256("other", 5, other);
    gb_artifact_ref ref;
    ASSERT_FAILS(put(9, ABOUT(.sha256 = other), &ref, &err), GB_ARTIFACT_INTEGRITY, other);
    ASSERT_FAILS(put(6 * MIB, ABOUT(.sha256 = other), &ref, &err), GB_ARTIFACT_INTEGRITY, other);
    ASSERT_FAILS(put(9, ABOUT(.size_bytes = 10), &ref, &err), GB_ARTIFACT_INTEGRITY, "10 bytes");
    ASSERT_FAILS(put(11, ABOUT(.size_bytes = 10), &ref, &err), GB_ARTIFACT_INTEGRITY, "10 bytes");
    ASSERT_FAILS(put(CAP + 1, ABOUT(), &ref, &err), GB_TOO_LARGE, "max_bytes");
    gb_artifact_span span = {bytes, 6 * MIB};
    gb_artifact_source source = GB_INIT(gb_artifact_source, .read = break_off, .context = &span);
    gb_artifact_metadata about = ABOUT();
    ASSERT_FAILS(gb_artifact_store_put(store, &source, &about, &ref, &err), GB_WORKSPACE_LOST, "");
    assert_int_equal(count_objects(store), 0);
}

static void bad_metadata_is_refused(void **state)
{
    (void)state;
    gb_artifact_ref ref;
    gb_artifact_metadata about = ABOUT();
    about.tenant_id = "../acme";
    ASSERT_FAILS(put(1, about, &ref, &err), GB_BAD_REQUEST, "tenant_id");
    ASSERT_FAILS(put(1, ABOUT(.media_type = "\xff"), &ref, &err), GB_BAD_REQUEST, "media_type");
    ASSERT_FAILS(put(1, ABOUT(.sha256 = "00"), &ref, &err), GB_BAD_REQUEST, "sha256");
    ASSERT_FAILS(gb_artifact_store_delete(store, "acme", "../..", &err), GB_BAD_REQUEST, "id");
}

static void corrupt_bytes_never_end_well(void **state)
{
    (void)state;
    gb_artifact_ref ref;
    ASSERT_OK(put(5 * MIB, ABOUT(), &ref, &err));
    bytes[7] ^= 1;
    static const size_t sizes[] = {5 * MIB, 5 * MIB - 1, 5 * MIB + 1, 0};
    for (size_t i = 0; i < GB_COUNT(sizes); i++) {
        GB_AUTO_BUFFER back = {0};
        plant_object(store, "acme", ref.artifact_id, bytes, sizes[i]);
        ASSERT_FAILS(get(&ref, &back, &err), GB_ARTIFACT_INTEGRITY, ref.artifact_id);
        assert_true(back.length < 5 * MIB);
    }
}

static gb_artifact_upload *start_upload(char id[GB_ID_SIZE], size_t size)
{
    gb_artifact_upload *upload = NULL;
    gb_artifact_metadata about = ABOUT();
    gb_new_id(id);
    ASSERT_OK(gb_artifact_upload_open(store, id, &about, &upload, &err) &&
              gb_artifact_upload_write(upload, bytes, size, &err));
    return upload;
}

static void a_range_is_checked_by_its_blocks(void **state)
{
    (void)state;
    char id[GB_ID_SIZE];
    gb_artifact_ref ref;
    GB_AUTO(gb_artifact_upload) *upload = start_upload(id, 7 * MIB + 5);
    ASSERT_OK(gb_artifact_upload_commit(upload, &ref, &err));
    const char *blocks = gb_artifact_upload_blocks(upload);
    bytes[MIB - 1] ^= 1;
    plant_object(store, "acme", id, bytes, ref.size_bytes);
    static const size_t ranges[][2] = {
        {MIB, 1}, {2 * MIB - 1, 5 * MIB + 6}, {7 * MIB + 5, 0}, {2 * MIB, 0}};
    for (size_t i = 0; i < GB_COUNT(ranges); i++) {
        GB_AUTO(gb_artifact_reader) *reader = NULL;
        GB_AUTO_BUFFER back = {0};
        ASSERT_OK(gb_artifact_reader_open_range(store, "acme", &ref, blocks, ranges[i][0],
                                                ranges[i][1], &reader, &err) &&
                  drain(reader, &back, &err));
        assert_int_equal(back.length, ranges[i][1]);
        assert_int_equal(memcmp(back.data, bytes + ranges[i][0], back.length), 0);
    }
    gb_artifact_reader *reader = NULL;
    ASSERT_FAILS(gb_artifact_reader_open_range(store, "acme", &ref, blocks, 0, 1, &reader, &err),
                 GB_ARTIFACT_INTEGRITY, "checksum");
}

static void a_partial_object_is_hidden_but_can_be_swept(void **state)
{
    (void)state;
    gb_artifact_ref ref = {.size_bytes = 6 * MIB};
    GB_AUTO(gb_artifact_upload) *upload = start_upload(ref.artifact_id, 6 * MIB);
    GB_AUTO_BUFFER back = {0};
    ASSERT_FAILS(get(&ref, &back, &err), GB_NOT_FOUND, "no such");
    assert_int_equal(count_objects(store), 1);
    ASSERT_OK(gb_artifact_store_delete(store, "acme", ref.artifact_id, &err));
    assert_int_equal(count_objects(store), 0);
    ASSERT_FAILS(gb_artifact_upload_commit(upload, &ref, &err), GB_STORE_UNAVAILABLE, "store");
}

static void deleting_is_by_tenant_and_repeatable(void **state)
{
    (void)state;
    gb_artifact_ref ref;
    GB_AUTO_BUFFER back = {0};
    ASSERT_OK(put(3, ABOUT(), &ref, &err) &&
              gb_artifact_store_delete(store, "other", ref.artifact_id, &err) &&
              get(&ref, &back, &err));
    for (int i = 0; i < 2; i++)
        ASSERT_OK(gb_artifact_store_delete(store, "acme", ref.artifact_id, &err));
    ASSERT_FAILS(get(&ref, &back, &err), GB_NOT_FOUND, "no such");
}

static bool record_once(void *calls, const gb_artifact_ref *ref, const gb_artifact_metadata *about,
                        gb_error *err)
{
    assert_string_equal(about->tenant_id, "acme");
    assert_string_equal(about->run_id, "run-1");
    assert_string_equal(about->filename, "../x");
    assert_string_equal(about->sha256, ref->sha256);
    assert_int_equal(about->trust, GB_TRUST_EXTERNAL_UNTRUSTED);
    return ++*(int *)calls == 1 || GB_FAIL(err, GB_QUOTA_EXCEEDED, "enough");
}

static bool create(gb_artifact_writer *writer, gb_error *err)
{
    gb_artifact_span span = {bytes, 10};
    gb_artifact_source source = gb_artifact_span_source(&span);
    gb_artifact_ref ref;
    return gb_artifact_writer_create(writer, &source, "../x", "text/plain", GB_TRUST_INTERNAL_TOOL,
                                     &ref, err);
}

static void a_writer_supplies_the_context_and_limits_trust(void **state)
{
    (void)state;
    int calls = 0;
    gb_artifact_writer_options options =
        GB_INIT(gb_artifact_writer_options, .tenant_id = "acme", .run_id = "run-1",
                .origin = GB_ORIGIN_TOOL_OUTPUT, .record = record_once, .context = &calls);
    GB_AUTO(gb_artifact_writer) *writer = NULL;
    ASSERT_OK(gb_artifact_writer_open(store, &options, &writer, &err) && create(writer, &err));
    ASSERT_FAILS(create(writer, &err), GB_QUOTA_EXCEEDED, "enough");
    assert_int_equal(count_objects(store), 1);
}

static void put_fails_with(gb_s3_options options, const char *words)
{
    gb_artifact_store *good = store;
    gb_artifact_ref ref;
    ASSERT_OK(gb_artifact_store_open_s3(&options, 0, &store, &err));
    ASSERT_FAILS(put(1, ABOUT(), &ref, &err), GB_STORE_UNAVAILABLE, words);
    gb_artifact_store_free(store);
    store = good;
}

static void wrong_settings_are_named(void **state)
{
    (void)state;
    gb_s3_options options = s3_under_test();
    options.secret_access_key = "wrong";
    put_fails_with(options, "403 SignatureDoesNotMatch");
    options.endpoint = "https://user:secret@s3.example.com";
    gb_artifact_store *other = NULL;
    ASSERT_FAILS(gb_artifact_store_open_s3(&options, 0, &other, &err), GB_CONFIGURATION,
                 "endpoint");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest both[] = {
        TEST(bytes_come_back_at_every_boundary),
        TEST(a_bad_stream_stores_nothing),
        TEST(bad_metadata_is_refused),
        TEST(corrupt_bytes_never_end_well),
        TEST(a_range_is_checked_by_its_blocks),
        TEST(a_partial_object_is_hidden_but_can_be_swept),
        TEST(deleting_is_by_tenant_and_repeatable),
        TEST(a_writer_supplies_the_context_and_limits_trust),
    };
    const struct CMUnitTest s3[] = {TEST(wrong_settings_are_named)};
    return cmocka_run_group_tests(both, NULL, NULL) +
           (s3_under_test().endpoint ? cmocka_run_group_tests(s3, NULL, NULL) : 0);
}
