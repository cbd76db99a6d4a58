#include "base/text.h"
#include "config/key.h"

static const char *const store_names[] = {"filesystem", "s3", NULL};

static const gb_key keys[] = {
    {"database.url_file", GB_KEY_PATH, GB_FIELD(storage.database_url_file),
     .help = "A file that holds a PostgreSQL connection string. If unset, SQLite is used."},
    {"artifacts.store", GB_KEY_CHOICE, GB_FIELD(storage.store), "filesystem",
     .choices = store_names, .help = "Where artifacts are kept."},
    {"artifacts.directory", GB_KEY_PATH, GB_FIELD(storage.directory),
     .help = "The directory of the filesystem store. If unset, it is worker/artifacts in "
             "state_dir. One that exists must belong to worker_user."},
    {"artifacts.retention_days", GB_KEY_NUMBER, GB_FIELD(storage.retention_days), "30",
     .minimum = 1, .maximum = 36500, .help = "How long a new artifact is kept."},
    {"artifacts.unclaimed_hours", GB_KEY_NUMBER, GB_FIELD(storage.unclaimed_hours), "24",
     .minimum = 1, .maximum = 8760, .help = "How long an upload is kept if no run claims it."},
    {"artifacts.max_bytes", GB_KEY_SIZE, GB_FIELD(storage.max_bytes), "512MiB", .minimum = 1,
     .maximum = 32 * GB_GIB, .help = "The largest artifact."},
    {"artifacts.tenant_bytes", GB_KEY_SIZE, GB_FIELD(storage.tenant_bytes), "50GiB", .minimum = 1,
     .maximum = 1024 * GB_TIB, .help = "All of one tenant's artifacts together."},
    {"artifacts.s3.endpoint", GB_KEY_TEXT, GB_FIELD(storage.s3.endpoint),
     .help = "The S3 server, such as https://s3.example.com. To put the bucket in the host's name, "
             "write https://{bucket}.s3.example.com."},
    {"artifacts.s3.bucket", GB_KEY_TEXT, GB_FIELD(storage.s3.bucket),
     .help = "The bucket, which must exist and serve only this database."},
    {"artifacts.s3.region", GB_KEY_TEXT, GB_FIELD(storage.s3.region), .initial = "us-east-1",
     .help = "The region that requests are signed for."},
    {"artifacts.s3.access_key_id_file", GB_KEY_PATH, GB_FIELD(storage.s3.access_key_id_file),
     .help = "A file that holds the access key's id."},
    {"artifacts.s3.secret_access_key_file", GB_KEY_PATH,
     GB_FIELD(storage.s3.secret_access_key_file), .help = "A file that holds the secret key."},
    {"artifacts.s3.session_token_file", GB_KEY_PATH, GB_FIELD(storage.s3.session_token_file),
     .help = "A file that holds the session token, if the keys are temporary."},
    {"artifacts.s3.ca_file", GB_KEY_PATH, GB_FIELD(storage.s3.ca_file),
     .help = "Authorities to trust for the endpoint, in place of the system's."},
    {"snapshots.max_bytes", GB_KEY_SIZE, GB_FIELD(storage.snapshots.max_bytes), "8GiB",
     .minimum = 1, .maximum = 1024 * GB_TIB,
     .help = "All of one tenant's snapshots together, as they are stored."},
    {"snapshots.retention_days", GB_KEY_NUMBER, GB_FIELD(storage.snapshots.retention_days), "30",
     .minimum = 1, .maximum = 36500, .help = "How long a snapshot without a name is kept."},
    {"snapshots.interval_seconds", GB_KEY_NUMBER, GB_FIELD(storage.snapshots.interval_seconds),
     "300", .minimum = 1, .maximum = 86400,
     .help = "How often the changes of a run with keep are stored."},
};

/* Settings for the other kind of store would send artifacts where the operator does not expect. */
static bool check(gb_config *config, gb_error *err)
{
    const gb_s3_config *s3 = &config->storage.s3;
    if (config->storage.store == GB_STORE_FILESYSTEM)
        return !s3->endpoint ||
               gb_config_fail(
                   config, gb_config_line(config, "artifacts.s3.endpoint"), err,
                   "artifacts.s3 has no effect: set artifacts.store to s3, or remove it");
    if (config->storage.directory)
        return gb_config_fail(config, gb_config_line(config, "artifacts.directory"), err,
                              "artifacts.directory has no effect on the s3 store: remove it");
    if (!s3->endpoint || !s3->bucket || !s3->access_key_id_file || !s3->secret_access_key_file)
        return gb_config_fail(config, gb_config_line(config, "artifacts.store"), err,
                              "the s3 store needs artifacts.s3.endpoint, bucket, "
                              "access_key_id_file and secret_access_key_file");
    return gb_starts_with(s3->endpoint, "https://") || gb_starts_with(s3->endpoint, "http://") ||
           gb_config_fail(config, gb_config_line(config, "artifacts.s3.endpoint"), err,
                          "artifacts.s3.endpoint must look like https://s3.example.com");
}

const gb_section gb_storage_section = {keys, GB_COUNT(keys), check};
