/* glovebox image build | import | list | rm */
#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "builder/build.h"
#include "builder/import.h"
#include "builder/store.h"
#include "cli/verb.h"
#include "config/config.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

typedef struct image_options {
    const char *config;
    gb_strings with;
    gb_import_options import;
} image_options;

/* Leaves -1 if no image has ever been installed. */
static bool open_images(const gb_invocation *invocation, int *directory, gb_error *err)
{
    const image_options *options = invocation->options;
    GB_AUTO(gb_config) *config = NULL;
    if (!gb_config_load(options->config, NULL, &config, err))
        return false;
    *directory = open(config->sandbox.image_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return *directory >= 0 || errno == ENOENT ||
           GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot open sandbox.image_dir %s",
                         config->sandbox.image_dir);
}

typedef bool image_maker(const gb_invocation *invocation, const char *image_dir, const char *name,
                         char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err);

/* The name is the last operand. */
static bool make(const gb_invocation *invocation, image_maker *maker, gb_error *err)
{
    const image_options *options = invocation->options;
    const char *name = invocation->operands[invocation->operand_count - 1];
    GB_AUTO(gb_config) *config = NULL;
    if (!gb_config_load(options->config, NULL, &config, err))
        return false;
    char earlier[GB_IMAGE_DIGEST_SIZE], digest[GB_IMAGE_DIGEST_SIZE];
    GB_AUTO_CLOSE int directory = open(config->sandbox.image_dir, O_PATH | O_CLOEXEC);
    bool replaces = gb_image_resolve(directory, name, earlier, err);
    if (!maker(invocation, config->sandbox.image_dir, name, digest, err))
        return false;
    if (replaces)
        fprintf(stderr, "The earlier image stays until `glovebox image rm %s`.\n", earlier);
    printf("%s %s\n", name, digest);
    return true;
}

static bool from_packages(const gb_invocation *invocation, const char *image_dir, const char *name,
                          char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err)
{
    const image_options *options = invocation->options;
    return gb_image_build(image_dir, name, &options->with, digest, err);
}

static bool from_source(const gb_invocation *invocation, const char *image_dir, const char *name,
                        char digest[GB_IMAGE_DIGEST_SIZE], gb_error *err)
{
    const image_options *options = invocation->options;
    return gb_image_import(image_dir, invocation->operands[0], name, &options->import, digest, err);
}

static bool build(gb_invocation *invocation, gb_error *err)
{
    return make(invocation, from_packages, err);
}

static bool import(gb_invocation *invocation, gb_error *err)
{
    return make(invocation, from_source, err);
}

static void print_image(int directory, const gb_strings *entries, const char *file)
{
    char digest[GB_IMAGE_DIGEST_SIZE], built[GB_TIMESTAMP_SIZE];
    struct stat status;
    if (!gb_image_file_digest(file, digest) || fstatat(directory, file, &status, 0) != 0)
        return;
    GB_AUTO_STRINGS names = {0};
    gb_image_names(directory, entries, digest, &names);
    if (names.count == 0)
        gb_strings_add(&names, "-");
    GB_AUTO_FREE char *size = gb_format_size((uint64_t)status.st_size);
    gb_timestamp(status.st_mtime * 1000, built);
    for (size_t i = 0; i < names.count; i++)
        printf("%-16s %10s  %.10s  %s\n", names.items[i], size, built, digest);
}

static bool list(gb_invocation *invocation, gb_error *err)
{
    GB_AUTO_CLOSE int directory = -1;
    GB_AUTO_STRINGS entries = {0};
    if (!open_images(invocation, &directory, err) ||
        (directory >= 0 && !gb_image_entries(directory, &entries, err)))
        return false;
    printf("%-16s %10s  %-10s  %s\n", "NAME", "SIZE", "BUILT", "DIGEST");
    for (size_t i = 0; i < entries.count; i++)
        print_image(directory, &entries, entries.items[i]);
    return true;
}

static bool remove_one(gb_invocation *invocation, gb_error *err)
{
    GB_AUTO_CLOSE int directory = -1;
    if (!open_images(invocation, &directory, err))
        return false;
    if (directory < 0)
        return GB_FAIL(err, GB_NOT_FOUND, "there is no image installed");
    return gb_image_remove(directory, invocation->operands[0], err);
}

#define CONFIG_OPTION                                                                              \
    {                                                                                              \
        "config", GB_OPTION_TEXT, offsetof(image_options, config), "FILE",                         \
            .help = "the configuration that names the image directory"                             \
    }

static const gb_option import_options[] = {
    CONFIG_OPTION,
    {"workspace-from", GB_OPTION_TEXT, offsetof(image_options, import.workspace_from), "DIR",
     .help = "a directory of the image to copy into each new workspace"},
    {"description", GB_OPTION_TEXT, offsetof(image_options, import.description), "TEXT",
     .help = "a line on what the image holds"},
    {"authfile", GB_OPTION_TEXT, offsetof(image_options, import.authfile), "FILE",
     .help = "a registry's login, as `skopeo login` or `docker login` saves it"},
};

/* Only `build` takes more than the first. */
static const gb_option options[] = {
    CONFIG_OPTION,
    {"with", GB_OPTION_STRINGS, offsetof(image_options, with), "PKG,...",
     .help = "Debian packages to add"},
};

static const gb_action actions[] = {
    {"build", "NAME", "Build an image from Debian packages; `data` and `dev` hold more than others",
     options, GB_COUNT(options), sizeof(image_options), 1, 1, .run = build},
    {"import", "SOURCE NAME",
     "Import from a registry, an OCI layout, `docker save` or a root filesystem", import_options,
     GB_COUNT(import_options), sizeof(image_options), 2, 2, .run = import},
    {"list", NULL, "List the installed images", options, 1, sizeof(image_options), .run = list},
    {"rm", "NAME|DIGEST", "Remove an image that no sandbox uses", options, 1, sizeof(image_options),
     1, 1, .run = remove_one},
};

const gb_verb gb_verb_image = {actions, GB_COUNT(actions)};
