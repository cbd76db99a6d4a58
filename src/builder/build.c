#include "builder/build.h"

#include "base/error.h"
#include "base/fd.h"
#include "builder/apt.h"
#include "builder/recipe.h"
#include "builder/scratch.h"

#include <stdio.h>
#include <sys/stat.h>

/* Writes what the new root starts with: the host's settings for downloads, and the recipe's for
 * dpkg. */
static bool write_setup(const gb_scratch *scratch, const gb_recipe *recipe)
{
    GB_AUTO_BUFFER script = {0};
    gb_buffer_append_text(&script, "cp -p apt.conf \"$1/etc/apt/apt.conf.d/50host\"\n");
    if (recipe->unneeded)
        gb_buffer_printf(&script,
                         "mkdir -p \"$1/var/lib/dpkg/info\"\n"
                         "touch \"$1/var/lib/dpkg/info/glovebox-unneeded.list\"\n"
                         "cat >>\"$1/var/lib/dpkg/status\" <<END\n"
                         "Package: glovebox-unneeded\nStatus: install ok installed\nVersion: 1\n"
                         "Architecture: all\nMaintainer: Glovebox\nProvides: %s\n"
                         "Description: stands in for a dependency that is never used\n\nEND\n",
                         recipe->unneeded);
    if (recipe->without_python_tests)
        gb_buffer_append_text(
            &script, "cd \"$1\" && mkdir -p usr/share/python3/bcep\n"
                     "for name in pandas scipy sklearn sympy matplotlib; do\n"
                     "    top=/usr/lib/python3/dist-packages/$name\n"
                     "    echo \"path-exclude=$top*/tests/*\" >>etc/dpkg/dpkg.cfg.d/50glovebox\n"
                     "    echo \"re|-4.0|$top|.*/tests/\" >>usr/share/python3/bcep/glovebox\n"
                     "done\n");
    return gb_write_file(scratch->directory, "setup", script.data, 0600);
}

static bool install_packages(const gb_scratch *scratch, const gb_recipe *recipe,
                             const char *packages, gb_error *err)
{
    GB_AUTO_FREE char *release = NULL;
    GB_AUTO_BUFFER sources = {0};
    GB_AUTO_BUFFER settings = {0};
    if (!gb_apt_sources(&release, &sources, err) || !gb_apt_settings(&settings, err))
        return false;
    /* apt downloads as a user of its own, who must be able to pass through. */
    if (fchmod(scratch->directory, 0711) != 0 ||
        !gb_write_file(scratch->directory, "sources.list", sources.length ? sources.data : "",
                       0600) ||
        !gb_write_file(scratch->directory, "apt.conf", settings.data, 0600) ||
        !write_setup(scratch, recipe))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write in %s", scratch->path);
    fprintf(stderr, "[1/3] Installing packages from Debian %s\n", release);
    const char *const argv[] = {
        "mmdebstrap",
        "--mode=root",
        "--format=directory",
        "--variant=essential",
        /* The sources name their key. Without any, mmdebstrap takes Debian's own mirrors. */
        sources.length ? "--skip=check/signed-by" : "--keyring=" GB_DEBIAN_KEYRING,
        "--setup-hook=sh -ef setup \"$1\"",
        "--aptopt=quiet 2",
        "--aptopt=Dpkg::Use-Pty false",
        /* Saves converting /usr afterwards. It downloads, so it follows the host's settings. */
        "--hook-dir=/usr/share/mmdebstrap/hooks/maybe-merged-usr",
        "--dpkgopt=force-unsafe-io",
        "--dpkgopt=path-exclude=/usr/share/doc/*",
        "--dpkgopt=path-include=/usr/share/doc/*/copyright",
        ("--dpkgopt=path-include=" GB_APT_EXAMPLES),
        "--dpkgopt=path-exclude=/usr/share/info/*",
        "--dpkgopt=path-exclude=/usr/share/locale/*/*",
        "--dpkgopt=path-exclude=/usr/share/man/*",
        "--dpkgopt=path-include=/usr/share/man/man[1-9]",
        "--include",
        packages,
        release,
        "root",
        sources.length ? "sources.list" : NULL,
        NULL,
    };
    return gb_scratch_run(scratch, (gb_host_tool){.argv = argv}, err);
}

static bool finish(const gb_scratch *scratch, const gb_recipe *recipe, gb_error *err)
{
    GB_AUTO_FREE char *script = gb_recipe_script(recipe);
    const char *const argv[] = {"chroot", "root", "/bin/sh", "-ec", script, NULL};
    fputs("[2/3] Preparing the root for a sandbox\n", stderr);
    return gb_scratch_run(scratch, (gb_host_tool){.argv = argv}, err);
}

bool gb_image_build(const char *image_dir, const char *name, const gb_strings *extra_packages,
                    char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err)
{
    const gb_recipe *recipe = gb_recipe_for(name);
    GB_AUTO_BUFFER packages = {0};
    if (!gb_image_check_name(name, err) ||
        !gb_recipe_packages(recipe, extra_packages, &packages, err))
        return false;
    GB_AUTO_FREE char *holds = gb_format("Debian with the packages %s", packages.data);
    gb_manifest manifest = {
        .holds = holds, .user = (char *)recipe->user, .workdir = (char *)recipe->workdir};
    GB_CLEANUP(gb_scratch_release) gb_scratch scratch = GB_NO_SCRATCH;
    return (gb_scratch_enter(&scratch, image_dir, err) &&
            install_packages(&scratch, recipe, packages.data, err) &&
            finish(&scratch, recipe, err) &&
            gb_scratch_install(&scratch, &manifest, name, digest, err)) ||
           GB_WRAP(err, "the image \"%s\" was not built", name);
}
