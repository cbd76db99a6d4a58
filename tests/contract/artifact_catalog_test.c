/* The catalogue, on the PostgreSQL that its argument names or else on SQLite, and on the store of
 * support/stores.h. */
#include "artifacts/catalog/catalog.h"
#include "base/clock.h"
#include "base/id.h"
#include "support/check.h"
#include "support/stores.h"

#include <string.h>

#define HOUR_MS INT64_C(3600000)
#define THREADS 24
#define ABOUT(...) GB_INIT(gb_artifact_metadata, .tenant_id = "acme", .filename = "f", __VA_ARGS__)

static const atomic_bool never;
static const gb_artifact_policy policy = {10 * MIB, 720 * HOUR_MS, 24 * HOUR_MS, false,
                                          .stopping = &never};
static const char *url;
static char *bytes;
static gb_artifact_store *store;
static gb_db *db, *second_db;
static gb_artifacts *artifacts, *second_worker;

static int64_t sql(const char *statement)
{
    GB_AUTO(gb_rows) *rows = NULL;
    ASSERT_OK(gb_db_run(db, statement, NULL, &rows, &err));
    return gb_rows_number(rows, 0, 0);
}

static int set_up(void **state)
{
    (void)state;
    store = open_store_under_test(0);
    bytes = random_bytes(8 * MIB);
    ASSERT_OK(gb_db_open("test.db", url, &db, &err) &&
              gb_db_open("test.db", url, &second_db, &err) &&
              gb_artifacts_open(db, store, &policy, &artifacts, &err) &&
              gb_artifacts_open(second_db, store, &policy, &second_worker, &err));
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    int64_t drift = sql("SELECT (SELECT COALESCE(SUM(bytes), 0) FROM artifact_usage) -"
                        " COALESCE(SUM(size_bytes), 0) FROM artifacts WHERE state <> 'deleting'");
    sql("DELETE FROM artifacts");
    sql("DELETE FROM artifact_usage");
    delete_objects(store);
    gb_artifacts_free(artifacts);
    gb_artifacts_free(second_worker);
    gb_db_free(db);
    gb_db_free(second_db);
    gb_artifact_store_free(store);
    free(bytes);
    return drift != 0;
}

static bool put(gb_artifacts *into, size_t size, gb_artifact_metadata about, gb_artifact_ref *ref,
                gb_error *err)
{
    GB_AUTO(gb_intake) *intake = NULL;
    return gb_intake_open(into, &about, &intake, err) &&
           gb_intake_write(intake, bytes, size, err) && gb_intake_commit(intake, ref, err);
}

static gb_artifact found(const char *artifact_id)
{
    gb_artifact artifact;
    ASSERT_OK(gb_artifacts_find(artifacts, "acme", artifact_id, &artifact, &err));
    return artifact;
}

static gb_artifact stored(gb_artifact_metadata about)
{
    gb_artifact_ref ref;
    ASSERT_OK(put(artifacts, 100, about, &ref, &err));
    return found(ref.artifact_id);
}

static int64_t hours_to_live(gb_artifact artifact)
{
    return artifact.expires_at_ms ? (artifact.expires_at_ms - artifact.created_at_ms) / HOUR_MS : 0;
}

static void each_origin_has_its_lifetime(void **state)
{
    (void)state;
    static const int64_t hours[] = {720, 720, 720, 24, 720, 0};
    for (gb_artifact_origin origin = 0; gb_artifact_origin_name(origin); origin++) {
        gb_artifact artifact = stored(ABOUT(.origin = origin));
        assert_int_equal(artifact.origin, origin);
        assert_int_equal(hours_to_live(artifact), hours[origin]);
    }
}

static void a_claim_keeps_an_upload_for_one_run(void **state)
{
    (void)state;
    gb_artifact upload = stored(ABOUT(.origin = GB_ORIGIN_UPLOAD));
    const char *id = upload.ref.artifact_id;
    ASSERT_FAILS(gb_artifacts_claim(artifacts, "other", id, "a", &err), GB_NOT_FOUND, "no such");
    for (int i = 0; i < 2; i++)
        ASSERT_OK(gb_artifacts_claim(artifacts, "acme", id, "a", &err));
    ASSERT_FAILS(gb_artifacts_claim(artifacts, "acme", id, "b", &err), GB_BAD_REQUEST, "already");
    assert_string_equal(found(id).run_id, "a");
    assert_int_equal(found(id).expires_at_ms, 0);
}

static void attaching_is_all_or_nothing(void **state)
{
    (void)state;
    gb_artifact own = stored(ABOUT(.run_id = "a")), foreign = stored(ABOUT(.run_id = "b"));
    const char *ids[] = {own.ref.artifact_id, foreign.ref.artifact_id, NULL};
    ASSERT_FAILS(gb_artifacts_attach(artifacts, "acme", "a", ids, &err), GB_BAD_REQUEST, ids[1]);
    assert_int_equal(hours_to_live(found(ids[0])), 720);
    ids[1] = NULL;
    ASSERT_OK(gb_artifacts_attach(artifacts, "acme", "a", ids, &err));
    assert_int_equal(hours_to_live(found(ids[0])), 0);
}

typedef struct attempt {
    pthread_t thread;
    gb_artifacts *worker;
    gb_artifact_metadata about;
    gb_artifact_ref ref;
    gb_error err;
} attempt;

static void *put_one(void *context)
{
    attempt *one = context;
    put(one->worker, MIB, one->about, &one->ref, &one->err);
    return NULL;
}

static void *sweep_once(void *context)
{
    attempt *one = context;
    if (gb_artifacts_sweep(one->worker, &one->err))
        gb_artifacts_sweep_orphans(one->worker, &one->err);
    return NULL;
}

/* On both workers at once. Returns how many succeeded; the rest must have met the cap. */
static size_t race(void *(*body)(void *), gb_artifact_metadata about, attempt all[THREADS])
{
    for (size_t i = 0; i < THREADS; i++) {
        all[i] = (attempt){.worker = i % 2 ? artifacts : second_worker, .about = about};
        assert_int_equal(pthread_create(&all[i].thread, NULL, body, &all[i]), 0);
    }
    size_t good = 0;
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(all[i].thread, NULL);
    for (size_t i = 0; i < THREADS; i++) {
        good += all[i].err.status == GB_OK;
        if (all[i].err.status && !error_matches(&all[i].err, GB_QUOTA_EXCEEDED, "tenant_bytes"))
            fail_msg("%s", all[i].err.message);
    }
    return good;
}

static void the_cap_holds_under_concurrent_writes(void **state)
{
    (void)state;
    attempt all[THREADS];
    for (uint64_t declared = 0; declared <= MIB; declared += MIB) {
        gb_artifact_metadata about = ABOUT(.origin = GB_ORIGIN_UPLOAD, .size_bytes = declared);
        about.tenant_id = declared ? "declared" : "undeclared";
        assert_int_equal(race(put_one, about, all), 10);
    }
    ASSERT_OK(gb_artifacts_sweep(artifacts, &err));
    assert_int_equal(count_objects(store), 20);
    assert_int_equal(sql("SELECT MAX(bytes) FROM artifact_usage"), 10 * MIB);
}

static void a_stream_is_stopped_at_the_cap_and_a_deletion_makes_room(void **state)
{
    (void)state;
    gb_artifact_ref ref;
    gb_artifact_metadata about = ABOUT(.origin = GB_ORIGIN_UPLOAD);
    ASSERT_OK(put(artifacts, 7 * MIB, about, &ref, &err));
    gb_intake *intake = NULL;
    ASSERT_OK(gb_intake_open(artifacts, &about, &intake, &err));
    ASSERT_FAILS(gb_intake_write(intake, bytes, 4 * MIB, &err), GB_QUOTA_EXCEEDED, "tenant_bytes");
    gb_intake_free(intake);
    gb_artifact artifact = found(ref.artifact_id);
    for (int i = 0; i < 2; i++)
        ASSERT_OK(gb_artifacts_delete(artifacts, &artifact, &err));
    assert_int_equal(count_objects(store), 0);
    assert_int_equal(gb_artifacts_deletions(artifacts, GB_DELETED_ON_REQUEST).bytes, 7 * MIB);
    ASSERT_OK(put(artifacts, 4 * MIB, about, &ref, &err));
}

static void simultaneous_exports_make_one_artifact(void **state)
{
    (void)state;
    attempt all[THREADS];
    assert_int_equal(race(put_one, ABOUT(.run_id = "a"), all), THREADS);
    for (size_t i = 0; i < THREADS; i++)
        assert_string_equal(all[i].ref.artifact_id, all[0].ref.artifact_id);
    ASSERT_OK(gb_artifacts_sweep(artifacts, &err));
    assert_int_equal(count_objects(store), 1);
}

static void workers_that_sweep_at_once_delete_each_artifact_once(void **state)
{
    (void)state;
    gb_artifact expired, kept = stored(ABOUT(.origin = GB_ORIGIN_KNOWLEDGE_SOURCE));
    for (int i = 0; i < 10; i++)
        expired = stored(ABOUT(.origin = GB_ORIGIN_UPLOAD));
    sql("UPDATE artifacts SET expires_at = 1 WHERE expires_at IS NOT NULL");
    ASSERT_FAILS(gb_artifacts_claim(artifacts, "acme", expired.ref.artifact_id, "a", &err),
                 GB_NOT_FOUND, "expired");
    attempt all[THREADS];
    assert_int_equal(race(sweep_once, ABOUT(), all), THREADS);
    assert_int_equal(gb_artifacts_deletions(artifacts, GB_DELETED_EXPIRED).count +
                         gb_artifacts_deletions(second_worker, GB_DELETED_EXPIRED).count,
                     10);
    assert_int_equal(count_objects(store), 1);
    assert_int_equal(sql("SELECT COUNT(*) FROM artifacts"), 1);
    found(kept.ref.artifact_id);
}

static void objects_that_cannot_be_deleted_hold_up_no_others(void **state)
{
    (void)state;
    stored(ABOUT(.origin = GB_ORIGIN_UPLOAD));
    sql("UPDATE artifacts SET expires_at = 1");
    /* These come first, and their ids make no key. */
    for (int i = 0; i < 20; i++)
        sql("INSERT INTO artifacts (artifact_id, tenant_id, state, origin, filename, media_type,"
            " trust, size_bytes, created_at) SELECT '000' || COUNT(*), 'acme', 'deleting',"
            " 'UPLOAD', 'f', 'a/b', 0, 0, 0 FROM artifacts");
    ASSERT_FAILS(gb_artifacts_sweep(artifacts, &err), GB_BAD_REQUEST, "");
    assert_int_equal(count_objects(store), 0);
}

static void a_write_survives_sweeps_until_it_lapses(void **state)
{
    (void)state;
    gb_artifact_metadata about = ABOUT(.size_bytes = 6 * MIB);
    GB_AUTO(gb_intake) *intake = NULL;
    ASSERT_OK(gb_intake_open(artifacts, &about, &intake, &err) &&
              gb_intake_write(intake, bytes, 6 * MIB, &err) &&
              gb_artifacts_sweep(second_worker, &err) &&
              gb_artifacts_sweep_orphans(second_worker, &err));
    assert_int_equal(count_objects(store), 1);
    sql("UPDATE artifacts SET expires_at = 1");
    ASSERT_OK(gb_artifacts_sweep(second_worker, &err));
    gb_artifact_ref ref;
    ASSERT_FAILS(gb_intake_commit(intake, &ref, &err), GB_STORE_UNAVAILABLE, "");
    assert_int_equal(count_objects(store), 0);
    assert_int_equal(sql("SELECT bytes FROM artifact_usage"), 0);
}

/* Last, because the store keeps the second catalogue's name. */
static void orphans_go_unless_another_database_uses_the_store(void **state)
{
    (void)state;
    char id[GB_ID_SIZE];
    gb_new_id(id);
    stored(ABOUT());
    plant_object(store, "acme", id, "x", 1);
    ASSERT_OK(gb_artifacts_sweep_orphans(artifacts, &err));
    assert_int_equal(count_objects(store), 1);
    gb_db *empty = NULL;
    gb_artifacts *stranger = NULL;
    ASSERT_OK(gb_db_open("empty.db", NULL, &empty, &err) &&
              gb_artifacts_open(empty, store, &policy, &stranger, &err));
    ASSERT_FAILS(gb_artifacts_sweep_orphans(stranger, &err), GB_CONFIGURATION, "another database");
    assert_int_equal(count_objects(store), 1);
    gb_artifacts_free(stranger);
    gb_db_free(empty);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
    url = argc > 1 ? argv[1] : NULL;
    const struct CMUnitTest tests[] = {
        TEST(each_origin_has_its_lifetime),
        TEST(a_claim_keeps_an_upload_for_one_run),
        TEST(attaching_is_all_or_nothing),
        TEST(the_cap_holds_under_concurrent_writes),
        TEST(a_stream_is_stopped_at_the_cap_and_a_deletion_makes_room),
        TEST(simultaneous_exports_make_one_artifact),
        TEST(workers_that_sweep_at_once_delete_each_artifact_once),
        TEST(objects_that_cannot_be_deleted_hold_up_no_others),
        TEST(a_write_survives_sweeps_until_it_lapses),
        TEST(orphans_go_unless_another_database_uses_the_store),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
