#include "builder/apt.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/strings.h"
#include "base/text.h"
#include "process/tool.h"

#include <fcntl.h>
#include <string.h>

/* A field of /etc/os-release, for free(). `start` is a line break, its name and "=". */
static char *host_field(const char *start)
{
    GB_AUTO_BUFFER text = {0};
    gb_buffer_append_text(&text, "\n");
    const char *found =
        gb_read_file(AT_FDCWD, "/etc/os-release", 65536, &text) ? strstr(text.data, start) : NULL;
    const char *value = found ? found + strlen(start) : "";
    value += strspn(value, "\"'");
    return gb_copy_bytes(value, strcspn(value, "\"'\n"));
}

/* The codename of Debian stable among apt's targets, or "". For free(). */
static char *stable_release(const char *targets)
{
    static const char suite[] = "\nstable ";
    GB_AUTO_FREE char *lines = gb_format("\n%s", targets ? targets : "");
    const char *found = strstr(lines, suite);
    const char *codename = found ? found + strlen(suite) : "";
    return gb_copy_bytes(codename, strcspn(codename, " \n"));
}

static bool belongs_to(const char *release, const char *codename)
{
    if (!gb_starts_with(codename, release))
        return false;
    const char *suffix = codename + strlen(release);
    return !*suffix || strcmp(suffix, "-updates") == 0 || strcmp(suffix, "-security") == 0;
}

bool gb_apt_sources(char **release, gb_buffer *sources, gb_error *err)
{
    static const char *const argv[] = {
        "apt-get",
        "indextargets",
        "--format",
        "$(SUITE) $(CODENAME) $(REPO_URI) $(RELEASE) $(COMPONENT)",
        "Origin: Debian",
        "Created-By: Packages",
        NULL,
    };
    GB_AUTO_BUFFER targets = {0};
    if (!gb_host_tool_run(&(gb_host_tool){.argv = argv, .output = &targets}, err))
        return GB_WRAP(err, "images are built with apt");

    GB_AUTO_FREE char *system = host_field("\nID=");
    GB_AUTO_FREE char *own = host_field("\nVERSION_CODENAME=");
    bool is_debian = strcmp(system, "debian") == 0;
    GB_AUTO_FREE char *followed = gb_format(" %s ", own);
    /* Some of Debian's derivatives keep its codename and its sources. */
    bool follows_debian = is_debian || (targets.length && strstr(targets.data, followed));
    GB_AUTO_FREE char *name = follows_debian ? GB_TAKE(own) : stable_release(targets.data);
    if (!follows_debian && !*name) {
        *release = gb_copy_string("stable");
        return true;
    }
    GB_AUTO_STRINGS seen = {0};
    bool has_release = false;
    for (char *rest = targets.data, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, " ");
        const char *codename = strsep(&line, " ");
        if (!line || !belongs_to(name, codename) || gb_strings_contain(&seen, line))
            continue;
        gb_strings_add(&seen, line);
        has_release |= strcmp(codename, name) == 0;
        /* dpkg cannot see a mirror on the host's disk from inside the new root, so apt copies. */
        bool on_disk = gb_starts_with(line, "file:");
        gb_buffer_printf(sources, "deb [signed-by=" GB_DEBIAN_KEYRING "] %s%s\n",
                         on_disk ? "copy:" : "", on_disk ? line + strlen("file:") : line);
    }
    if (!has_release)
        return GB_FAIL(err, GB_CONFIGURATION,
                       "apt knows no Debian mirror for this host's release (%s): run `apt-get "
                       "update`, or build the image on a Debian host and copy it here",
                       name);
    *release = GB_TAKE(name);
    return true;
}

bool gb_apt_settings(gb_buffer *settings, gb_error *err)
{
    static const char *const argv[] = {"apt-config", "dump", "--no-empty", "Acquire", NULL};
    GB_AUTO_BUFFER dump = {0};
    if (!gb_host_tool_run(&(gb_host_tool){.argv = argv, .output = &dump}, err))
        return false;
    gb_buffer_append_text(settings, "Dir::Etc::netrc \"/etc/apt/auth.conf\";\n"
                                    "Dir::Etc::netrcparts \"/etc/apt/auth.conf.d\";\n"
                                    "Acquire::Retries \"3\";\n");
    for (char *rest = dump.data, *line; (line = strsep(&rest, "\n"));)
        if (!gb_starts_with(line, "Acquire::IndexTargets") &&
            !gb_starts_with(line, "Acquire::Languages"))
            gb_buffer_printf(settings, "%s\n", line);
    return true;
}
