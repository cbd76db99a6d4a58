#include "worker/egress/boundary.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/text.h"
#include "config/root_files.h"
#include "egress/policy.h"
#include "ports/values.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#define COPY_BYTES_MAX (2 << 20) /* more than the loader takes */

GB_DEFINE_AUTO(gb_boundary)

/* For free(). It changes when the file is renamed or replaced. */
static char *name_of(int fd)
{
    GB_AUTO_FREE char *link = gb_format("/proc/self/fd/%d", fd);
    char name[PATH_MAX];
    ssize_t length = readlink(link, name, sizeof name);
    return gb_copy_bytes(name, (size_t)GB_MAX(length, 0));
}

static void hold_file(gb_boundary *boundary, const char *path, int file)
{
    GB_AUTO_FREE char *here = path[0] == '/' ? NULL : getcwd(NULL, 0);
    if (!boundary->path)
        boundary->path = here ? gb_format("%s/%s", here, path) : gb_copy_string(path);
    gb_close(&boundary->file);
    free(boundary->file_name);
    boundary->file = file;
    boundary->file_name = name_of(file);
}

bool gb_boundary_open(const gb_config *config, gb_boundary **boundary, gb_error *err)
{
    GB_AUTO(gb_boundary) *made = gb_alloc(sizeof *made);
    *made = (gb_boundary){
        .uplink = gb_uplink_new(), .first = config, .lock = PTHREAD_MUTEX_INITIALIZER, .file = -1};
    if (config->file)
        hold_file(made, config->file, open(config->file, O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    if (!gb_vault_open(&config->egress.credentials, &made->vault, err) ||
        !gb_uplink_load(made->uplink, &config->uplink, err))
        return false;
    gb_root_files_remember(config);
    *boundary = GB_TAKE(made);
    return true;
}

void gb_boundary_free(gb_boundary *boundary)
{
    if (!boundary)
        return;
    gb_vault_free(boundary->vault);
    gb_uplink_free(boundary->uplink);
    gb_config_free(boundary->reloaded);
    gb_close(&boundary->file);
    free(boundary->path);
    free(boundary->file_name);
    free(boundary);
}

/* The worker is no longer root. A file that only root can open is read through the descriptor that
 * is held, which shows an edit in place but not a new file of the same name. */
static bool load(const gb_boundary *boundary, const char *const *overrides, gb_config **config,
                 gb_error *err)
{
    if (!boundary->path || access(boundary->path, R_OK) == 0)
        return gb_config_load(boundary->path, overrides, config, err);
    GB_AUTO_FREE char *name = name_of(boundary->file);
    if (strcmp(name, boundary->file_name) != 0)
        return GB_FAIL(
            err, GB_CONFIGURATION,
            "%s was removed, or replaced by a file that worker_user cannot read: once it "
            "is there, send SIGHUP to glovebox serve",
            boundary->path);
    GB_AUTO_CLOSE int copy = memfd_create("configuration", MFD_CLOEXEC);
    if (copy < 0 || sendfile(copy, boundary->file, &(off_t){0}, COPY_BYTES_MAX) < 0)
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot read %s", boundary->path);
    GB_AUTO_FREE char *link = gb_format("/proc/self/fd/%d", copy);
    if (gb_config_load(link, overrides, config, err))
        return true;
    gb_error about_copy = *err;
    return gb_starts_with(about_copy.message, link) &&
           GB_FAIL(err, GB_CONFIGURATION, "%s%s", boundary->path,
                   about_copy.message + strlen(link));
}

bool gb_boundary_reload(gb_boundary *boundary, int file, const char *const *overrides,
                        const gb_config **reloaded, gb_error *err)
{
    if (file >= 0)
        hold_file(boundary, boundary->path ? boundary->path : GB_DEFAULT_CONFIG, file);
    gb_config *config = NULL;
    if (!load(boundary, overrides, &config, err))
        return false;
    GB_LOCKED(&boundary->lock);
    gb_config_free(boundary->reloaded);
    *reloaded = boundary->reloaded = config;
    return true;
}

static const gb_config *present(const gb_boundary *boundary)
{
    return boundary->reloaded ? boundary->reloaded : boundary->first;
}

static void lower_to(gb_limits *limits, const gb_limits *ceilings)
{
    for (const gb_limit_field *field = gb_limit_fields; field < gb_limit_fields + GB_LIMIT_COUNT;
         field++)
        gb_limit_set(limits, field,
                     GB_MIN(gb_limit_get(limits, field), gb_limit_get(ceilings, field)));
}

gb_tenant_settings gb_boundary_tenant(gb_boundary *boundary, const char *tenant_id)
{
    GB_LOCKED(&boundary->lock);
    /* The keys under `sandbox` need a restart, since the executor enforces them too. */
    gb_config mixed = *present(boundary);
    mixed.sandbox = boundary->first->sandbox;
    gb_tenant_settings settings = gb_tenant_settings_of(&mixed, tenant_id);
    lower_to(&settings.ceilings, &mixed.sandbox.ceilings);
    lower_to(&settings.limits, &settings.ceilings);
    return settings;
}

gb_tenant_quotas gb_boundary_quotas(gb_boundary *boundary, const char *tenant_id)
{
    GB_LOCKED(&boundary->lock);
    return gb_tenant_quotas_of(present(boundary), tenant_id);
}

gb_egress_config gb_boundary_settings(gb_boundary *boundary, const char *tenant_id)
{
    GB_AUTO_TENANT_SETTINGS tenant = gb_boundary_tenant(boundary, tenant_id);
    gb_egress_config settings = tenant.egress;
    tenant.egress.policy = (gb_egress_policy){0};
    return settings;
}

void gb_boundary_settings_release(gb_egress_config *settings)
{
    gb_egress_policy_release(&settings->policy);
}
