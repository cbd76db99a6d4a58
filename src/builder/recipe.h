/* What goes into an image: its Debian packages, and what makes a root of them fit for a sandbox. */
#ifndef GB_BUILDER_RECIPE_H
#define GB_BUILDER_RECIPE_H

#include "base/buffer.h"
#include "base/strings.h"
#include "images/catalog.h"
#include "images/startup.h"

#define GB_SANDBOX_HOSTS                                                                           \
    "127.0.0.1 localhost\n"                                                                        \
    "127.0.1.1 " GB_SANDBOX_HOSTNAME "\n"                                                          \
    "::1 localhost ip6-localhost ip6-loopback\n"

/* It sorts first, so that the image's own scripts add to the PATH that it restores. */
#define GB_PROFILE_PATH "/etc/profile.d/00-glovebox.sh"
#define GB_PROFILE "if [ -r " GB_STARTUP_LOGIN " ]; then . " GB_STARTUP_LOGIN "; fi\n"

/* For the end of ssh's settings. A file of its own would stop ssh wherever the image's files are
 * not root's, as on a kernel without id-mapped mounts. */
#define GB_SSH_CONFIG_PATH "/etc/ssh/ssh_config"
#define GB_SSH_CONFIG "\nHost *\n    ProxyCommand " GB_SSH_PROXY_COMMAND "\n"

/* Where programs put sockets and lock files unless told otherwise. Each becomes a link to
 * GB_RUN_TARGET in an image that has the directory `sign`. The list ends in NULL. */
typedef struct gb_run_directory {
    const char *path, *sign;
} gb_run_directory;

extern const gb_run_directory gb_run_directories[];
#define GB_RUN_TARGET "/dev/shm"

/* apt's own examples of a source list, which a build keeps. */
#define GB_APT_EXAMPLES "/usr/share/doc/apt/examples/*sources*"

/* What an image of a known name has beyond `base`. */
typedef struct gb_recipe {
    const char *name;
    const char *packages;       /* joined by commas, or NULL */
    const char *unneeded;       /* a dependency that is taken as met, or NULL */
    bool without_python_tests;  /* the libraries' own, which take long to compile */
    const char *script;         /* more for gb_recipe_script, or NULL */
    const char *user, *workdir; /* as in the manifest */
} gb_recipe;

const gb_recipe *gb_recipe_for(const char *name);

/* All of an image's packages, joined by commas. Each of `extra` is a list of more. */
bool gb_recipe_packages(const gb_recipe *recipe, const gb_strings *extra, gb_buffer *packages,
                        gb_error *err);

/* A shell script to run inside the new root, where no link can lead to the host. For free(). */
char *gb_recipe_script(const gb_recipe *recipe);

#endif
