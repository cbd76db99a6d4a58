#include "guest/startup_files.h"

#include "base/fd.h"
#include "images/catalog.h"

#include <fcntl.h>
#include <sys/stat.h>

#define NPMRC_MAX (64 * 1024)

/* What the profile put ahead of the system's directories stays ahead, as an activated environment
 * must. The first line, which sets gb_image, is added when the file is written. */
static const char login[] =
    "gb_image=${GLOVEBOX_LOGIN_PATH:-$gb_image}\n"
    "case :$PATH: in *:\"$gb_image\":*) ;; *)\n"
    "    gb_head= gb_rest=$PATH:\n"
    "    while [ -n \"$gb_rest\" ]; do\n"
    "        case ${gb_rest%%:*} in\n"
    "        /usr/local/sbin | /usr/local/bin | /usr/sbin | /usr/bin | /sbin | /bin) break ;;\n"
    "        esac\n"
    "        gb_head=$gb_head${gb_rest%%:*}: gb_rest=${gb_rest#*:}\n"
    "    done\n"
    "    PATH=$gb_head$gb_image:$gb_rest\n"
    "    PATH=${PATH%:}\n"
    "esac\n"
    "case :$PATH: in *:" GB_INSTALLED_PATH ":*) ;; *)\n"
    "    PATH=$PATH:" GB_INSTALLED_PATH "\n"
    "esac\n"
    "unset gb_image gb_head gb_rest\n";

/* The redirection keeps it out of the trace of `bash -x`. */
static const char bash_env[] =
    "{ if shopt -q login_shell; then . " GB_STARTUP_LOGIN "; fi; } 2>/dev/null\n";

static const char tunnel[] = "case $1 in\n"
                             "localhost | " GB_SANDBOX_HOSTNAME " | 127.* | 0.0.0.0 | ::1)\n"
                             "    exec 3<>\"/dev/tcp/$1/$2\" || exit ;;\n"
                             "*)\n"
                             "    : \"${https_proxy:?this command was not granted the network}\"\n"
                             "    exec 3<>\"/dev/tcp/127.0.0.1/${https_proxy##*:}\" || exit\n"
                             "    printf 'CONNECT %s:%s HTTP/1.1\\r\\n\\r\\n' \"$1\" \"$2\" >&3\n"
                             "    read -r _ status _ <&3\n"
                             "    while read -r line <&3 && [[ $line != $'\\r' ]]; do :; done\n"
                             "    [[ $status == 200 ]] || { cat <&3 >&2; exit 1; }\n"
                             "esac\n"
                             "{ cat; kill -PIPE $$; } <&0 >&3 2>/dev/null &\n"
                             "exec cat <&3\n";

/* An option would override a proxy that ssh's own settings name, so it asks for those first. */
static const char ssh[] =
    "#!/bin/sh\n"
    "if command -v bash >/dev/null &&\n"
    "    ! ssh -G \"$@\" 2>/dev/null | grep -Eq '^proxy(command|jump) '; then\n"
    "    set -- -o 'ProxyCommand=" GB_SSH_PROXY_COMMAND "' \"$@\"\n"
    "fi\n"
    "exec ssh \"$@\"\n";

/* Python heeds PYTHON_HISTORY from 3.13 on. Before that, its hook writes to the home directory. */
static const char python[] =
    "def _keep_history():\n"
    "    import atexit, os, readline, rlcompleter, sys\n"
    "    if sys.version_info < (3, 13) and hasattr(sys, '__interactivehook__'):\n"
    "        del sys.__interactivehook__\n"
    "        path = os.environ['PYTHON_HISTORY']\n"
    "        readline.parse_and_bind('tab: complete')\n"
    "        open(path, 'a').close()\n"
    "        readline.read_history_file(path)\n"
    "        atexit.register(readline.write_history_file, path)\n"
    "try:\n"
    "    _keep_history()\n"
    "except (ImportError, KeyError, OSError):\n"
    "    pass\n"
    "del _keep_history\n";

static const struct {
    const char *path, *text;
    mode_t mode;
} files[] = {
    {GB_STARTUP_BASH, bash_env, 0644},
    {GB_STARTUP_CONNECT, tunnel, 0644},
    {GB_STARTUP_SSH, ssh, 0755},
    {GB_STARTUP_PYTHON, python, 0644},
};

static bool write_login(const char *search_path)
{
    GB_AUTO_BUFFER text = {0};
    gb_buffer_append_text(&text, "gb_image='");
    for (const char *at = search_path; *at; at++) {
        if (*at == '\'')
            gb_buffer_append_text(&text, "'\\'");
        gb_buffer_append(&text, at, 1);
    }
    gb_buffer_printf(&text, "'\n%s", login);
    return gb_write_file(AT_FDCWD, GB_STARTUP_LOGIN, text.data, 0644);
}

/* As a variable, the prefix would override the user's own npmrc, and nvm would refuse to run. This
 * file takes the place of the image's, so it starts with what that holds. */
static bool write_npmrc(void)
{
    static const char *const usual[] = {"/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"};
    GB_AUTO_BUFFER text = {0};
    for (size_t i = 0; i < GB_COUNT(usual); i++) {
        GB_AUTO_BUFFER own = {0};
        if (gb_read_file(AT_FDCWD, usual[i], NPMRC_MAX, &own))
            gb_buffer_printf(&text, "%s\n", own.data);
    }
    gb_buffer_append_text(&text, "prefix=/tmp/.local\n");
    return gb_write_file(AT_FDCWD, GB_STARTUP_NPM, text.data, 0644);
}

bool gb_startup_files_write(const char *search_path)
{
    bool written =
        mkdir(GB_STARTUP_DIRECTORY, 0755) == 0 && write_login(search_path) && write_npmrc();
    for (size_t i = 0; written && i < GB_COUNT(files); i++)
        written = gb_write_file(AT_FDCWD, files[i].path, files[i].text, files[i].mode);
    return written;
}
