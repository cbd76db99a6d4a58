#include "build_runtime/bundle.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "build_runtime/mounts.h"
#include "builder/confine.h"
#include "builder/dockerfile/step.h"
#include "builder/recipe.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#define CONFIG_MAX (8 * 1024 * 1024)
#define OPEN_FILES_MAX 8192
#define OWN_HOSTS "localhost,127.0.0.1,::1," GB_SANDBOX_HOSTNAME

/* Java heeds only its own options. */
static json_t *java_options(const char *given)
{
    return json_sprintf("%s%s-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort=%d "
                        "-Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=%d",
                        given ? given : "JAVA_TOOL_OPTIONS=", given ? " " : "", GB_BUILD_PROXY_PORT,
                        GB_BUILD_PROXY_PORT);
}

static json_t *environment(const json_t *given)
{
    json_t *entries =
        json_pack("[sssssss]", "http_proxy=" GB_BUILD_PROXY_URL, "https_proxy=" GB_BUILD_PROXY_URL,
                  "HTTP_PROXY=" GB_BUILD_PROXY_URL, "HTTPS_PROXY=" GB_BUILD_PROXY_URL,
                  "no_proxy=" OWN_HOSTS, "NO_PROXY=" OWN_HOSTS, "NODE_USE_ENV_PROXY=1");
    const char *java = NULL;
    for (size_t i = 0; i < json_array_size(given); i++) {
        const char *entry = gb_json_string(json_array_get(given, i));
        if (entry && gb_starts_with(entry, "JAVA_TOOL_OPTIONS="))
            java = entry;
        else if (entry &&
                 fnmatch("@(http|https|all|no)_proxy=*", entry, FNM_EXTMATCH | FNM_CASEFOLD) != 0)
            json_array_append_new(entries, json_string(entry));
    }
    json_array_append_new(entries, java_options(java));
    return entries;
}

/* Docker's defaults, without those for devices and raw sockets. */
static json_t *capabilities(json_int_t uid)
{
    json_auto_t *all = json_pack("[sssssssssss]", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER",
                                 "CAP_FSETID", "CAP_KILL", "CAP_NET_BIND_SERVICE", "CAP_SETFCAP",
                                 "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_CHROOT");
    return uid == 0
               ? json_pack("{s:O, s:O, s:O}", "bounding", all, "effective", all, "permitted", all)
               : json_pack("{s:O}", "bounding", all);
}

static json_t *resource_limit(const char *type, uint64_t value)
{
    return json_pack("{s:s, s:I, s:I}", "type", type, "soft", (json_int_t)value, "hard",
                     (json_int_t)value);
}

static json_t *process(const json_t *asked, json_int_t uid, uint64_t pids_max)
{
    json_t *arguments = json_pack("[s]", GB_BUILD_INIT);
    json_array_extend(arguments, json_object_get(asked, "args"));
    return json_pack("{s:o, s:o, s:O, s:O, s:b, s:o, s:[ooo]}", "args", arguments, "env",
                     environment(json_object_get(asked, "env")), "cwd",
                     json_object_get(asked, "cwd"), "user", json_object_get(asked, "user"),
                     "noNewPrivileges", true, "capabilities", capabilities(uid), "rlimits",
                     resource_limit("RLIMIT_NOFILE", OPEN_FILES_MAX),
                     resource_limit("RLIMIT_NPROC", pids_max), resource_limit("RLIMIT_CORE", 0));
}

static json_t *isolation(void)
{
    json_auto_t *ids =
        json_pack("[{s:i, s:i, s:i}]", "containerID", 0, "hostID", 0, "size", GB_CONFINED_IDS);
    return json_pack("{s:[{s:s}, {s:s}, {s:s}, {s:s}, {s:s}, {s:s}], s:O, s:O}", "namespaces",
                     "type", "user", "type", "pid", "type", "mount", "type", "network", "type",
                     "ipc", "type", "uts", "uidMappings", ids, "gidMappings", ids);
}

static json_t *standard_mounts(void)
{
    GB_AUTO_FREE char *hosts = realpath("step-hosts", NULL);
    return json_pack("[{s:s, s:s, s:s, s:[s]}, {s:s, s:s, s:s}]", "destination", "/dev/shm", "type",
                     "tmpfs", "source", "tmpfs", "options", "mode=1777", "destination",
                     "/etc/hosts", "type", "bind", "source", hosts);
}

/* It belongs to the step's user, who can then remove it. */
static bool fill_tmp(const char *root, json_int_t uid)
{
    GB_AUTO_FREE char *path = gb_format("%s/tmp", root);
    GB_AUTO_CLOSE int tmp = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (tmp < 0)
        return true;
    unlinkat(tmp, GB_BUILD_TMP_FILLER, 0);
    GB_AUTO_CLOSE int filler = openat(tmp, GB_BUILD_TMP_FILLER, O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return filler >= 0 && fchown(filler, (uid_t)uid, (gid_t)-1) == 0;
}

bool gb_step_prepare_bundle(uint64_t pids_max, gb_error *err)
{
    GB_AUTO_BUFFER text = {0};
    json_auto_t *asked = NULL;
    if (!gb_read_file(AT_FDCWD, "config.json", CONFIG_MAX, &text))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot read the step's config.json");
    if (!gb_json_parse(text.data, text.length, &asked, err))
        return false;
    const char *root;
    json_int_t uid;
    if (json_unpack(asked, "{s:{s:s}, s:{s:{s:I}}}", "root", "path", &root, "process", "user",
                    "uid", &uid) != 0)
        return GB_FAIL(err, GB_INTERNAL, "the step's config.json lacks its root or its user");
    if (!gb_write_file(AT_FDCWD, "step-hosts", GB_SANDBOX_HOSTS, 0644) || !fill_tmp(root, uid))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot prepare the step's files");
    json_auto_t *mounts = standard_mounts();
    if (!gb_step_mounts(json_object_get(asked, "mounts"), mounts, err))
        return false;
    json_auto_t *config =
        json_pack("{s:s, s:s, s:{s:s}, s:o, s:O, s:o}", "ociVersion", "1.0.2", "hostname",
                  GB_SANDBOX_HOSTNAME, "root", "path", root, "process",
                  process(json_object_get(asked, "process"), uid, pids_max), "mounts", mounts,
                  "linux", isolation());
    if (!config)
        return GB_FAIL(err, GB_INTERNAL, "the step's config.json is incomplete");
    gb_buffer_truncate(&text, 0);
    gb_json_append(&text, config);
    return gb_write_file(AT_FDCWD, "config.json", text.data, 0600) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write the step's config.json");
}
