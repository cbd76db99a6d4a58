#include "builder/apt.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/strings.h"
#include "base/text.h"
#include "process/tool.h"

#include <fcntl.h>
#include <string.h>

#define KEYRING "/usr/share/keyrings/debian-archive-keyring.gpg"

static char *host_release(void)
{
    static const char field[] = "VERSION_CODENAME=";
    GB_AUTO_BUFFER text = {0};
    const char *found =
        gb_read_file(AT_FDCWD, "/etc/os-release", 65536, &text) ? strstr(text.data, field) : NULL;
    const char *value = found ? found + strlen(field) : "";
    value += strspn(value, "\"'");
    return gb_copy_bytes(value, strcspn(value, "\"'\n"));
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
        "$(CODENAME) $(REPO_URI) $(RELEASE) $(COMPONENT)",
        "Origin: Debian",
        "Created-By: Packages",
        NULL,
    };
    GB_AUTO_BUFFER targets = {0};
    if (!gb_host_tool_run(&(gb_host_tool){.argv = argv, .output = &targets}, err))
        return GB_WRAP(err, "images are built on Debian, from the mirror that apt uses");

    GB_AUTO_FREE char *name = host_release();
    GB_AUTO_STRINGS seen = {0};
    bool has_release = false;
    for (char *rest = targets.data, *line; (line = strsep(&rest, "\n"));) {
        const char *codename = strsep(&line, " ");
        if (!line || !belongs_to(name, codename) || gb_strings_contain(&seen, line))
            continue;
        gb_strings_add(&seen, line);
        has_release |= strcmp(codename, name) == 0;
        /* dpkg cannot see a mirror on the host's disk from inside the new root, so apt copies. */
        bool on_disk = gb_starts_with(line, "file:");
        gb_buffer_printf(sources, "deb [signed-by=" KEYRING "] %s%s\n", on_disk ? "copy:" : "",
                         on_disk ? line + strlen("file:") : line);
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
