#include "builder/digests.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/text.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define PART_MAX (4 * 1024 * 1024)
#define PREFIX "sha256:"

/* Nothing of an archive is written to disk. Its names may start with "./". */
static bool read_part(const gb_scratch *scratch, gb_source_kind kind, const char *name,
                      gb_buffer *part, gb_error *err)
{
    const char *const argv[] = {"tar",           "--extract", "--to-stdout", "--no-anchored",
                                "--file=source", "--",        name,          NULL};
    GB_AUTO_FREE char *path = gb_format("source/%s", name);
    struct stat status;
    bool read = kind == GB_SOURCE_OCI_LAYOUT
                    ? stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
                          gb_read_file(AT_FDCWD, path, PART_MAX, part)
                    : gb_scratch_run(scratch, (gb_host_tool){.argv = argv, .output = part}, err);
    GB_AUTO_FREE char *shown = gb_printable(name);
    return read ||
           GB_FAIL(err, GB_BAD_REQUEST, "cannot read its %.100s: fetch or save it again", shown);
}

static bool check_part(const gb_scratch *scratch, gb_source_kind kind, const char *name,
                       const char *hex, gb_error *err)
{
    GB_AUTO_BUFFER part = {0};
    char actual[GB_SHA256_SIZE];
    if (!read_part(scratch, kind, name, &part, err))
        return false;
    gb_sha256(part.data, part.length, actual);
    return strcmp(actual, hex) == 0 || GB_FAIL(err, GB_BAD_REQUEST, GB_IMAGE_DAMAGED);
}

static bool check_manifests(const gb_scratch *scratch, gb_source_kind kind, gb_error *err)
{
    GB_AUTO_BUFFER text = {0};
    json_auto_t *index = NULL;
    if (!read_part(scratch, kind, "index.json", &text, err))
        return false;
    if (!gb_json_parse(text.data, text.length, &index, err))
        return GB_WRAP(err, "its index.json is damaged");
    const json_t *manifests = json_object_get(index, "manifests");
    for (size_t i = 0; i < json_array_size(manifests); i++) {
        const char *digest =
            gb_json_string(json_object_get(json_array_get(manifests, i), "digest"));
        const char *hex = digest && gb_starts_with(digest, PREFIX) ? digest + strlen(PREFIX) : "";
        if (!gb_is_sha256(hex))
            return GB_FAIL(err, GB_BAD_REQUEST, "its index.json names an image by no SHA-256");
        GB_AUTO_FREE char *name = gb_format("blobs/sha256/%s", hex);
        if (!check_part(scratch, kind, name, hex, err))
            return false;
    }
    return true;
}

/* A configuration's digest is in its name alone: HEX.json, blobs/sha256/HEX or sha256:HEX. */
static bool check_configurations(const gb_scratch *scratch, gb_source_kind kind, gb_error *err)
{
    GB_AUTO_BUFFER text = {0};
    if (!read_part(scratch, kind, "manifest.json", &text, err))
        return false;
    json_auto_t *images = json_loadb(text.data, text.length, 0, NULL);
    if (!json_is_array(images))
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "its manifest.json is damaged, or is not Docker's: if this is a root "
                       "filesystem, name it as rootfs:PATH");
    for (size_t i = 0; i < json_array_size(images); i++) {
        const char *name = gb_json_string(json_object_get(json_array_get(images, i), "Config"));
        if (!name)
            return GB_FAIL(err, GB_BAD_REQUEST, GB_IMAGE_DAMAGED);
        const char *last = basename(name);
        last += gb_starts_with(last, PREFIX) ? strlen(PREFIX) : 0;
        GB_AUTO_FREE char *hex = gb_copy_bytes(last, strcspn(last, "."));
        if (gb_is_sha256(hex) && !check_part(scratch, kind, name, hex, err))
            return false;
    }
    return true;
}

bool gb_check_digests(const gb_scratch *scratch, gb_source_kind kind, gb_error *err)
{
    if (kind == GB_SOURCE_DOCKER_ARCHIVE)
        return check_configurations(scratch, kind, err);
    return (kind != GB_SOURCE_OCI_LAYOUT && kind != GB_SOURCE_OCI_ARCHIVE) ||
           check_manifests(scratch, kind, err);
}
