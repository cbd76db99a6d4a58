#include "cli/images/source.h"

#include "base/error.h"
#include "base/strings.h"
#include "base/text.h"
#include "cli/host/tool.h"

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

static bool identify_archive(gb_source *source, gb_error *err)
{
    const char *const argv[] = {"tar", "--list", "--exclude=*/*/*", "--file", source->place, NULL};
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
    return listing.length || GB_FAIL(err, GB_BAD_REQUEST, "%s holds no files", source->place);
}

static bool identify(const char *path, gb_source *source, gb_error *err)
{
    bool is_directory;
    if (!locate(path, &source->place, &is_directory, err))
        return false;
    if (!is_directory)
        return identify_archive(source, err);
    GB_AUTO_FREE char *marker = gb_format("%s/oci-layout", source->place);
    source->kind = access(marker, F_OK) == 0 ? GB_SOURCE_OCI_LAYOUT : GB_SOURCE_ROOT_DIRECTORY;
    return true;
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
    return true;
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
