#include "builder/source.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "images/index.h"
#include "process/spawn.h"
#include "process/tool.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REGISTRY_PREFIX "docker://"

static const struct {
    const char *prefix;
    gb_source_kind kind;
} prefixes[] = {
    {"oci:", GB_SOURCE_OCI_LAYOUT},
    {"oci-archive:", GB_SOURCE_OCI_ARCHIVE},
    {"docker-archive:", GB_SOURCE_DOCKER_ARCHIVE},
    {"rootfs:", GB_SOURCE_ROOT_ARCHIVE},
};

static bool locate(const char *path, char **absolute, bool *is_directory, gb_error *err)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot read %s", path);
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return GB_FAIL(err, GB_BAD_REQUEST, "%s is a pipe or a device: save it to a file first",
                       path);
    *is_directory = S_ISDIR(status.st_mode);
    *absolute = realpath(path, NULL);
    return *absolute || GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot read %s", path);
}

static bool find_compressor(gb_source *source, gb_error *err)
{
    static const struct {
        const char *magic, *program, *package;
    } formats[] = {
        {"\3757zXZ", "xz", "xz-utils"},
        {"\x28\xb5\x2f\xfd", "zstd", "zstd"},
        {"BZh", "bzip2", "bzip2"},
        {"\x1f\x8b", "gzip", "gzip"},
    };
    char start[8] = "";
    GB_AUTO_CLOSE int archive = open(source->place, O_RDONLY | O_CLOEXEC);
    gb_read_full(archive, start, sizeof start - 1);
    for (size_t i = 0; i < GB_COUNT(formats); i++) {
        if (!gb_starts_with(start, formats[i].magic))
            continue;
        source->compressor = formats[i].program;
        GB_AUTO_FREE char *path = gb_find_program(source->compressor);
        return path || GB_FAIL(err, GB_CONFIGURATION, "%s is compressed: run `apt-get install %s`",
                               source->place, formats[i].package);
    }
    return true;
}

bool gb_source_identify(gb_source *source, const char *copy, gb_error *err)
{
    const char *const argv[] = {"tar", "--list", "--exclude=*/*/*", "--file", copy, NULL};
    GB_AUTO_BUFFER listing = {0};
    if (!gb_host_tool_run(&(gb_host_tool){.argv = argv, .output = &listing}, err))
        return GB_FAIL(err, GB_BAD_REQUEST, "%s is damaged, or is not a tar archive",
                       source->place);
    source->kind = GB_SOURCE_ROOT_ARCHIVE;
    /* Since Docker 25, `docker save` writes both files. */
    for (char *rest = listing.data, *line; (line = strsep(&rest, "\n"));) {
        const char *name = gb_starts_with(line, "./") ? line + 2 : line;
        if (strcmp(name, "manifest.json") == 0)
            source->kind = GB_SOURCE_DOCKER_ARCHIVE;
        else if (strcmp(name, "oci-layout") == 0 && source->kind == GB_SOURCE_ROOT_ARCHIVE)
            source->kind = GB_SOURCE_OCI_ARCHIVE;
    }
    return true;
}

static bool holds(const gb_source *source, const char *name)
{
    GB_AUTO_FREE char *path = gb_format("%s/%s", source->place, name);
    return access(path, F_OK) == 0;
}

static bool identify_directory(gb_source *source, gb_error *err)
{
    source->kind = holds(source, "oci-layout") ? GB_SOURCE_OCI_LAYOUT : GB_SOURCE_ROOT_DIRECTORY;
    if (source->kind == GB_SOURCE_OCI_LAYOUT || holds(source, "usr") || holds(source, "etc"))
        return true;
    return !(holds(source, "Dockerfile") || holds(source, "Containerfile") ||
             holds(source, "manifest.json")) ||
           GB_FAIL(err, GB_BAD_REQUEST,
                   "%s holds an image's recipe or parts: build it with `glovebox image build -f`, "
                   "import the archive that `docker save` makes of it, or if it is a root "
                   "filesystem, name it as rootfs:PATH",
                   source->place);
}

static bool identify(const char *path, gb_source *source, gb_error *err)
{
    bool is_directory;
    if (!locate(path, &source->place, &is_directory, err))
        return false;
    source->kind = GB_SOURCE_ARCHIVE;
    return is_directory ? identify_directory(source, err) : find_compressor(source, err);
}

static bool take_as(gb_source_kind kind, const char *text, gb_source *source, gb_error *err)
{
    bool is_root = kind == GB_SOURCE_ROOT_ARCHIVE;
    bool is_directory;
    GB_AUTO_FREE char *path = gb_copy_bytes(text, is_root ? strlen(text) : strcspn(text, ":"));
    if (!locate(path, &source->place, &is_directory, err))
        return false;
    source->kind = is_root && is_directory ? GB_SOURCE_ROOT_DIRECTORY : kind;
    source->tag = text[strlen(path)] ? gb_copy_string(text + strlen(path) + 1) : NULL;
    return is_directory || find_compressor(source, err);
}

/* So that a mistyped file name is not sent to a registry. */
static bool looks_like_a_path(const char *text)
{
    static const char *const patterns[] = {"", "[./~]*", "*/", "*.tar", "*.tar.*", "*.t[gx]z"};
    for (size_t i = 0; i < GB_COUNT(patterns); i++)
        if (fnmatch(patterns[i], text, 0) == 0)
            return true;
    return access(text, F_OK) == 0;
}

bool gb_source_find(const char *text, const char *authfile, gb_source *source, gb_error *err)
{
    bool is_directory;
    if (authfile && !locate(authfile, &source->authfile, &is_directory, err))
        return GB_WRAP(err, "--authfile");
    for (size_t i = 0; i < GB_COUNT(prefixes); i++)
        if (gb_starts_with(text, prefixes[i].prefix))
            return take_as(prefixes[i].kind, text + strlen(prefixes[i].prefix), source, err);
    bool prefixed = gb_starts_with(text, REGISTRY_PREFIX);
    if (!prefixed && looks_like_a_path(text))
        return identify(text, source, err);
    source->kind = GB_SOURCE_REGISTRY;
    source->place = gb_copy_string(prefixed ? text + strlen(REGISTRY_PREFIX) : text);
    return true;
}

void gb_source_release(gb_source *source)
{
    free(source->place);
    free(source->tag);
    free(source->authfile);
}

char *gb_source_origin(const char *text)
{
    GB_CLEANUP(gb_source_release) gb_source source = {0};
    gb_error gone;
    GB_AUTO_FREE char *whole =
        gb_source_find(text, NULL, &source, &gone)
            ? gb_format("%s%s%s", source.place, source.tag ? ":" : "", source.tag ? source.tag : "")
            : gb_copy_string(text);
    GB_AUTO_FREE char *shown = gb_printable(whole);
    return gb_copy_bytes(shown, GB_MIN(strlen(shown), GB_IMAGE_SOURCE_SIZE - 1));
}
