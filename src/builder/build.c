#include "builder/build.h"

#include "base/error.h"
#include "base/fd.h"
#include "builder/apt.h"
#include "builder/recipe.h"
#include "builder/scratch.h"

#include <stdio.h>
#include <sys/stat.h>

static bool install_packages(const gb_scratch *scratch, const char *packages, gb_error *err)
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
        !gb_write_file(scratch->directory, "apt.conf", settings.data, 0600))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write in %s", scratch->path);
    fprintf(stderr, "[1/3] Installing packages from Debian %s\n", release);
    const char *const argv[] = {
        "mmdebstrap",
        "--mode=root",
        "--format=directory",
        "--variant=essential",
        /* The sources name their key. Without any, mmdebstrap takes Debian's own mirrors. */
        sources.length ? "--skip=check/signed-by" : "--keyring=" GB_DEBIAN_KEYRING,
        "--setup-hook=cp -p apt.conf \"$1/etc/apt/apt.conf.d/50host\"",
        "--aptopt=quiet 2",
        "--aptopt=Dpkg::Use-Pty false",
        /* Saves converting /usr afterwards. It downloads, so it follows the host's settings. */
        "--hook-dir=/usr/share/mmdebstrap/hooks/maybe-merged-usr",
        "--dpkgopt=force-unsafe-io",
        "--dpkgopt=path-exclude=/usr/share/doc/*",
        "--dpkgopt=path-include=/usr/share/doc/*/copyright",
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

static bool finish(const gb_scratch *scratch, gb_error *err)
{
    GB_AUTO_FREE char *script = gb_recipe_script();
    const char *const argv[] = {"chroot", "root", "/bin/sh", "-ec", script, NULL};
    fputs("[2/3] Preparing the root for a sandbox\n", stderr);
    return gb_scratch_run(scratch, (gb_host_tool){.argv = argv}, err);
}

bool gb_image_build(const char *image_dir, const char *name, const gb_strings *extra_packages,
                    char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err)
{
    GB_AUTO_BUFFER packages = {0};
    if (!gb_image_check_name(name, err) ||
        !gb_recipe_packages(name, extra_packages, &packages, err))
        return false;
    GB_AUTO_FREE char *holds = gb_format("Debian with the packages %s", packages.data);
    GB_CLEANUP(gb_scratch_release) gb_scratch scratch = GB_NO_SCRATCH;
    return (gb_scratch_enter(&scratch, image_dir, err) &&
            install_packages(&scratch, packages.data, err) && finish(&scratch, err) &&
            gb_scratch_install(&scratch, &(gb_manifest){.holds = holds}, name, digest, err)) ||
           GB_WRAP(err, "the image \"%s\" was not built", name);
}
