#include "worker/common/artifacts.h"

#include "base/error.h"
#include "config/text_file.h"
#include "worker/common/times.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_DIRECTORY "artifacts"
#define HOUR_MS (GB_DAY_MS / 24)

static bool read_key(const char *file, gb_buffer *text, gb_error *err)
{
    if (!gb_read_value_file("the S3 key file", file, text, err))
        return false;
    return !strpbrk(text->data, " \t\n") ||
           GB_FAIL(err, GB_CONFIGURATION, "%s must hold an S3 key and nothing else", file);
}

static bool reach_bucket(const gb_config *config, gb_artifact_store **store, gb_error *err)
{
    const gb_storage_config *storage = &config->storage;
    const gb_s3_config *s3 = &storage->s3;
    GB_AUTO_BUFFER id = {0};
    GB_AUTO_BUFFER secret = {0};
    if (!read_key(s3->access_key_id_file, &id, err) ||
        !read_key(s3->secret_access_key_file, &secret, err))
        return false;
    gb_s3_options options =
        GB_INIT(gb_s3_options, .endpoint = s3->endpoint, .bucket = s3->bucket, .region = s3->region,
                .access_key_id = id.data, .secret_access_key = secret.data, .ca_file = s3->ca_file);
    gb_s3_key_files files = {s3->access_key_id_file, s3->secret_access_key_file,
                             s3->session_token_file, read_key};
    return gb_artifact_store_open_s3(&options, storage->max_bytes, store, err) &&
           gb_artifact_store_follow_keys(*store, &files, err);
}

/* A directory that was there before is not taken from its owner. */
static bool reach_directory(const gb_config *config, gb_artifact_store **store, gb_error *err)
{
    const gb_service_config *service = &config->service;
    const char *directory = config->storage.directory;
    struct stat status;
    bool is_new = stat(directory, &status) != 0 && errno == ENOENT;
    if (!gb_artifact_store_open_directory(directory, config->storage.max_bytes, store, err))
        return false;
    if (is_new)
        return lchown(directory, service->worker_uid, service->worker_gid) == 0 ||
               GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot give %s to worker_user", directory);
    return status.st_uid == service->worker_uid ||
           GB_FAIL(err, GB_CONFIGURATION,
                   "artifacts.directory must belong to worker_user: chown -R %u:%u %s",
                   service->worker_uid, service->worker_gid, directory);
}

bool gb_worker_reach_store(const gb_config *config, gb_artifact_store **store, gb_error *err)
{
    if (config->storage.store == GB_STORE_S3)
        return reach_bucket(config, store, err);
    return !config->storage.directory || reach_directory(config, store, err);
}

bool gb_worker_open_artifacts(const gb_config *config, gb_db *db, gb_artifact_policy policy,
                              gb_artifact_store **store, gb_artifacts **artifacts, gb_error *err)
{
    const gb_storage_config *storage = &config->storage;
    policy.retention_ms = (int64_t)storage->retention_days * GB_DAY_MS;
    policy.unclaimed_ms = (int64_t)storage->unclaimed_hours * HOUR_MS;
    policy.sole_worker = !storage->database_url_file;
    return (*store ||
            gb_artifact_store_open_directory(DEFAULT_DIRECTORY, storage->max_bytes, store, err)) &&
           gb_artifacts_open(db, *store, &policy, artifacts, err);
}

json_t *gb_artifact_ref_json(const gb_artifact_ref *ref)
{
    return json_pack("{s:s, s:s, s:I, s:s}", "artifact_id", ref->artifact_id, "sha256", ref->sha256,
                     "size_bytes", (json_int_t)ref->size_bytes, "media_type", ref->media_type);
}
