#include "builder/recipe.h"

#include "base/error.h"
#include "base/text.h"
#include "images/manifest.h"

#include <string.h>

/* Beside Debian's essential packages, which include bash, coreutils and tar. */
#define BASE_PACKAGES                                                                              \
    "apt,ca-certificates,curl,file,git,jq,less,netbase,patch,procps,python-is-python3,python3,"    \
    "python3-pip,python3-venv,ripgrep,sudo,tmux,tzdata,unzip"

static const gb_recipe recipes[] = {
    {"data",
     "ipython3,python3-docx,python3-jinja2,python3-matplotlib,python3-openpyxl,python3-pandas,"
     "python3-pil,python3-pypdf,python3-scipy,python3-seaborn,python3-sklearn,python3-tabulate,"
     "python3-xlrd",
     /* Debian's SciPy depends on the compiler that built it, and so on g++ and Boost. */
     .unneeded = "python3-pythran", .without_python_tests = true},
    {"dev", "build-essential,nodejs,npm,pkgconf,python3-dev", .unneeded = NULL},
    /* What programs that were written for E2B take for granted. */
    {"e2b", "ipython3,nodejs",
     .script = "useradd --create-home --shell /bin/bash user\n"
               "echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user\n"
               "chmod 440 /etc/sudoers.d/user\n"
               "mkdir /code\n"
               "find /code /usr/local -type d -exec chmod 777 {} +\n",
     .user = "user", .workdir = "/home/user"},
};

const gb_run_directory gb_run_directories[] = {
    {"/run/lock", "/run"},
    {"/run/mysqld", "/etc/mysql"},
    {"/run/postgresql", "/usr/share/postgresql"},
    {NULL, NULL},
};

static const struct {
    const char *path, *text;
} files[] = {
    {"/etc/hostname", GB_SANDBOX_HOSTNAME "\n"},
    {"/etc/hosts", GB_SANDBOX_HOSTS},
    {"/etc/resolv.conf", ""},
    {GB_PROFILE_PATH, GB_PROFILE},
    {"/etc/gitconfig", "[user]\n\tname = sandbox\n\temail = sandbox@localhost\n"
                       "[init]\n\tdefaultBranch = main\n"},
    /* The root is read-only, so pip turns to the user's site by itself. "user = true" would break
     * it in a venv. */
    {"/etc/pip.conf", "[global]\nbreak-system-packages = true\ndisable-pip-version-check = true\n"},
    /* Nobody is there to answer apt, and what it keeps counts against the run's disk. */
    {"/etc/apt/apt.conf.d/50glovebox",
     "APT::Get::Assume-Yes \"true\";\nAcquire::Languages \"none\";\nDpkg::Use-Pty \"false\";\n"
     "Acquire::GzipIndexes \"true\";\nAPT::Keep-Downloaded-Packages \"false\";\n"
     "Dir::Cache::pkgcache \"\";\nDir::Cache::srcpkgcache \"\";\n"},
    /* A package's scripts ask this before they start a service. */
    {"/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n"},
    {"/etc/sudoers.d/glovebox",
     "Defaults env_keep += \"http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY\"\n"},
};

static const char *const commands[] = {
    /* What the build left of the host: its mirrors, its settings and the logs that name them. */
    "rm -f /etc/apt/apt.conf.d/50host /etc/apt/apt.conf.d/*mmdebstrap /etc/machine-id",
    ("find /etc/apt/sources.list.d /var/lib/apt/lists /var/cache/apt /var/cache/ldconfig /var/log "
     "-type f -delete"),
    /* The image's own apt says where Debian's archive is. */
    ("archive=$(grep -Eoh 'https?://[^ /]+/debian\\b' " GB_APT_EXAMPLES " | sed -n 1p)"),
    "release=$(. /etc/os-release && echo \"$VERSION_CODENAME\")",
    ("printf 'deb %s %s main\\n' \"${archive:?}\" \"$release\" \"$archive\" \"$release-updates\" "
     "\"$archive-security\" \"$release-security\" >/etc/apt/sources.list"),
    "echo debconf debconf/frontend select Noninteractive | debconf-set-selections",
    "chmod 755 /usr/sbin/policy-rc.d && chmod 440 /etc/sudoers.d/glovebox",
    "find /dev /run /tmp -mindepth 1 -delete",
    ("rm -rf " GB_IMAGE_OWN_DIRECTORY),
    "mkdir -p /workspace /proc /sys /run/glovebox",
    "rm -r /var/tmp && ln -s ../tmp /var/tmp",
    ("[ ! -f " GB_SSH_CONFIG_PATH " ] || cat >>" GB_SSH_CONFIG_PATH " <<'END'\n" GB_SSH_CONFIG
     "END"),
    "ln -sf ../proc/self/mounts /etc/mtab",
    "find /etc -name matplotlibrc -exec sed -i 's/^backend *:.*/backend: Agg/' {} +",
    "find / -xdev -type f -perm /6000 -exec chmod ug-s {} +",
};

static bool is_package_name(const char *text)
{
    return strlen(text) >= 2 && !strchr("+-.", text[0]) &&
           !text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789+-.")];
}

const gb_recipe *gb_recipe_for(const char *name)
{
    static const gb_recipe plain = {0};
    for (size_t i = 0; i < GB_COUNT(recipes); i++)
        if (strcmp(name, recipes[i].name) == 0)
            return &recipes[i];
    return &plain;
}

bool gb_recipe_packages(const gb_recipe *recipe, const gb_strings *extra, gb_buffer *packages,
                        gb_error *err)
{
    gb_buffer_append_text(packages, BASE_PACKAGES);
    if (recipe->packages)
        gb_buffer_printf(packages, ",%s", recipe->packages);
    for (size_t i = 0; i < extra->count; i++) {
        GB_AUTO_FREE char *list = gb_copy_string(extra->items[i]);
        for (char *rest = list, *package; (package = strsep(&rest, ", "));) {
            GB_AUTO_FREE char *shown = gb_printable(package);
            if (is_package_name(package))
                gb_buffer_printf(packages, ",%s", package);
            else if (*package)
                return GB_FAIL(err, GB_BAD_REQUEST,
                               "\"%.80s\" is not the name of a Debian package: --with takes names "
                               "like jq,python3-numpy",
                               shown);
        }
    }
    return true;
}

char *gb_recipe_script(const gb_recipe *recipe)
{
    gb_buffer script = {0};
    gb_buffer_printf(&script,
                     "echo sandbox:x:%d:%d:sandbox:/workspace:/bin/bash >>/etc/passwd\n"
                     "echo sandbox:x:%d: >>/etc/group\n"
                     "echo 'sandbox:!:::::::' >>/etc/shadow\n",
                     GB_SANDBOX_UID, GB_SANDBOX_UID, GB_SANDBOX_UID);
    for (size_t i = 0; i < GB_COUNT(files); i++)
        gb_buffer_printf(&script, "rm -f %s\ncat >%s <<'END'\n%sEND\n", files[i].path,
                         files[i].path, files[i].text);
    if (recipe->script)
        gb_buffer_append_text(&script, recipe->script);
    for (size_t i = 0; i < GB_COUNT(commands); i++)
        gb_buffer_printf(&script, "%s\n", commands[i]);
    for (const gb_run_directory *at = gb_run_directories; at->path; at++)
        gb_buffer_printf(&script, "[ ! -d %s ] || ln -s " GB_RUN_TARGET " %s\n", at->sign,
                         at->path);
    return gb_buffer_take(&script);
}
