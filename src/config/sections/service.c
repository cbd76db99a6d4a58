#include "config/key.h"

#include <pwd.h>
#include <string.h>

const char *const gb_deployment_mode_names[] = {"development", "production", NULL};
const char *const gb_auth_mode_names[] = {"dev", "token", NULL};

static const gb_key keys[] = {
    {"deployment_mode", GB_KEY_CHOICE, GB_FIELD(service.deployment_mode), "development",
     .choices = gb_deployment_mode_names,
     .help = "In production, a mechanism that does not isolate is refused. Tokens are turned on "
             "separately, by auth_mode."},
    {"auth_mode", GB_KEY_CHOICE, GB_FIELD(service.auth_mode), "dev", .choices = gb_auth_mode_names,
     .help = "With dev there is one tenant and no token, and only local callers are served. With "
             "token, every caller needs one."},
    {"state_dir", GB_KEY_PATH, GB_FIELD(service.state_dir), .initial = "/var/lib/glovebox",
     .help = "The directory for volumes, the database and artifacts. It is made if it is missing. "
             "Only root may write to it, and each server needs its own."},
    {"worker_user", GB_KEY_TEXT, GB_FIELD(service.worker_user), .initial = "1879048192",
     .help = "Whom the worker runs as: an account other than root, or a number for both user and "
             "group, which needs no account."},
};

/* A number needs no account, and is the group's number too. */
static bool look_up_worker(gb_service_config *service)
{
    const char *user = service->worker_user;
    if (!user[strspn(user, "0123456789")]) {
        unsigned long long number = strtoull(user, NULL, 10);
        service->worker_uid = (uid_t)number;
        service->worker_gid = (gid_t)number;
        return number < UINT32_MAX;
    }
    char strings[16384];
    struct passwd account, *found = NULL;
    if (getpwnam_r(user, &account, strings, sizeof strings, &found) != 0 || !found)
        return false;
    service->worker_uid = account.pw_uid;
    service->worker_gid = account.pw_gid;
    return true;
}

const char *gb_service_warning(const gb_service_config *service)
{
    if (service->deployment_mode != GB_PRODUCTION || service->auth_mode != GB_AUTH_DEV)
        return NULL;
    return "deployment_mode is production, but auth_mode is dev, so whoever can reach the API has "
           "every scope without a token: set auth_mode: token";
}

static bool check(gb_config *config, gb_error *err)
{
    gb_service_config *service = &config->service;
    size_t line = gb_config_line(config, "worker_user");
    if (!look_up_worker(service))
        return gb_config_fail(config, line, err,
                              "worker_user is \"%.80s\", and there is no such user: create the "
                              "account, or give an unused user id",
                              service->worker_user);
    if (service->worker_uid == 0 || service->worker_gid == 0)
        return gb_config_fail(config, line, err,
                              "worker_user is \"%.80s\", which is root or in root's group: name an "
                              "unprivileged user",
                              service->worker_user);
    return true;
}

const gb_section gb_service_section = {keys, GB_COUNT(keys), check};
