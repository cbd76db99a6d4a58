#include "builder/dockerfile/bases.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/text.h"
#include "builder/store.h"
#include "egress/names.h"
#include "egress/policy.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#if defined(__aarch64__)
#define ARCHITECTURE "arm64"
#else
#define ARCHITECTURE "amd64"
#endif

#define OCI "application/vnd.oci.image."
#define LAYOUT "/stand-in"
#define EPOCH "1970-01-01T00:00:00Z"
#define REFERENCE_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-:/@"

typedef struct gb_installed_base installed_base;

/* Returns its descriptor, or NULL. */
static json_t *add_blob(const char *type, const gb_buffer *blob)
{
    char hex[GB_SHA256_SIZE];
    gb_sha256(blob->data, blob->length, hex);
    GB_AUTO_FREE char *path = gb_format(GB_BUILDAH_TOOLS LAYOUT "/blobs/sha256/%s", hex);
    GB_AUTO_CLOSE int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    if (file < 0 || !gb_write_all(file, blob->data, blob->length))
        return NULL;
    return json_pack("{s:s, s:s+, s:I}", "mediaType", type, "digest", "sha256:", hex, "size",
                     (json_int_t)blob->length);
}

static json_t *add_document(const char *type, const json_t *document)
{
    GB_AUTO_BUFFER text = {0};
    if (document)
        gb_json_append(&text, document);
    return document ? add_blob(type, &text) : NULL;
}

/* Its one file is named after the image, so steps are cached for that image alone. The file is
 * empty, so buildah can write the layer out again without finding it. */
static void make_stand_in(const char *digest, gb_buffer *tar)
{
    const size_t room = 16384;
    size_t size = 0;
    struct archive *writer = archive_write_new();
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, digest);
    archive_entry_set_mode(entry, S_IFREG | 0644);
    archive_write_set_format_ustar(writer);
    archive_write_open_memory(writer, gb_buffer_reserve(tar, room), room, &size);
    archive_write_header(writer, entry);
    archive_entry_free(entry);
    archive_write_free(writer);
    gb_buffer_commit(tar, size);
}

static json_t *image_settings(const gb_manifest *manifest, const char *stand_in)
{
    json_t *variables = json_array();
    for (size_t i = 0; i < manifest->environment.count; i++)
        json_array_append_new(variables, json_string(manifest->environment.items[i]));
    return json_pack("{s:s, s:s, s:s, s:{s:o, s:s*, s:s*}, s:{s:s, s:[s+]}, s:[{s:s}]}", "created",
                     EPOCH, "os", "linux", "architecture", ARCHITECTURE, "config", "Env", variables,
                     "User", manifest->user, "WorkingDir", manifest->workdir, "rootfs", "type",
                     "layers", "diff_ids", "sha256:", stand_in, "history", "created", EPOCH);
}

static bool write_layout(const installed_base *base, const gb_buffer *tar)
{
    if (!gb_make_directories(GB_BUILDAH_TOOLS LAYOUT "/blobs/sha256", 0755))
        return false;
    json_auto_t *settings = image_settings(&base->mounted.manifest, base->stand_in);
    json_auto_t *manifest = json_pack("{s:i, s:o, s:[o]}", "schemaVersion", 2, "config",
                                      add_document(OCI "config.v1+json", settings), "layers",
                                      add_blob(OCI "layer.v1.tar", tar));
    json_auto_t *index = json_pack("{s:i, s:[o]}", "schemaVersion", 2, "manifests",
                                   add_document(OCI "manifest.v1+json", manifest));
    GB_AUTO_FREE char *text = json_dumps(index, JSON_COMPACT);
    return text && gb_write_file(AT_FDCWD, GB_BUILDAH_TOOLS LAYOUT "/index.json", text, 0644);
}

static installed_base *mount_once(gb_bases *bases, const gb_scratch *scratch, const char *digest,
                                  const gb_buffer *tar, gb_error *err)
{
    installed_base *base = bases->installed;
    for (; base < bases->installed + bases->installed_count; base++)
        if (strcmp(base->digest, digest) == 0)
            return base;
    GB_SET_STRING(base->digest, digest);
    gb_sha256(tar->data, tar->length, base->stand_in);
    GB_AUTO_FREE char *place = gb_format(GB_BUILDAH_BASE_PREFIX "%s", base->stand_in);
    base->mounted = GB_NO_BASE_IMAGE;
    bases->installed_count++;
    return gb_image_mount(scratch, digest, place, &base->mounted, err) ? base : NULL;
}

/* The image keeps a name of its own, so that taking the other away leaves it in the cache. */
static bool use_installed(gb_bases *bases, gb_buildah *buildah, const char *reference,
                          const char *digest, gb_error *err)
{
    static const char script[] = "id=$(buildah pull --quiet oci:" GB_BUILD_TOOLS LAYOUT ")\n"
                                 "echo \"$1\" >>" GB_BUILD_CACHE "/names\n"
                                 "exec buildah tag -- \"$id\" \"localhost/stand-in:$2\" \"$1\"";
    GB_AUTO_BUFFER tar = {0};
    make_stand_in(digest, &tar);
    const installed_base *base = mount_once(bases, buildah->scratch, digest, &tar, err);
    if (!base)
        return false;
    if (!write_layout(base, &tar))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot describe the image %s", reference);
    const char *const arguments[] = {reference, base->stand_in, NULL};
    if (!gb_buildah_run(buildah, (gb_buildah_call){script, .arguments = arguments}, err))
        return false;
    if (!gb_strings_contain(&buildah->stand_ins, base->stand_in))
        gb_strings_add(&buildah->stand_ins, base->stand_in);
    return true;
}

static bool find_installed(int images, const char *reference, char digest[GB_IMAGE_DIGEST_SIZE])
{
    char name[GB_ID_SIZE];
    gb_error not_installed;
    return !strchr(reference, '@') && gb_image_match(images, reference, name, &not_installed) &&
           gb_image_resolve(images, name, digest, &not_installed);
}

/* A pull does not pass through the proxy, so a Dockerfile may not choose its host freely. As for
 * Docker, a reference's first part is a host if it has a dot, a port or a capital, or is localhost.
 */
static bool check_registry(const gb_destination_list *allowed, const char *reference, gb_error *err)
{
    GB_AUTO_FREE char *first = gb_copy_bytes(reference, strcspn(reference, "/"));
    if (!strchr(reference, '/') ||
        (!strpbrk(first, ".:ABCDEFGHIJKLMNOPQRSTUVWXYZ") && strcmp(first, "localhost") != 0))
        return true;
    char host[GB_HOST_SIZE];
    size_t length;
    uint16_t port = 443;
    bool is_named = gb_authority_split(first, strlen(first), &length, &port) &&
                    gb_host_read(first, length, host) == GB_HOST_NAME;
    return (is_named && gb_destination_list_covers(allowed, host, port)) ||
           GB_FAIL(err, GB_BAD_REQUEST,
                   "%s is not installed, and its registry is not allowed: add --allow %s, or run "
                   "`glovebox image import %s NAME` first",
                   reference, first, reference);
}

static bool pull(gb_buildah *buildah, const char *reference, gb_error *err)
{
    static const char script[] =
        "exec buildah pull --authfile=/login/auth.json \"docker://$1\" >/dev/null";
    const char *const arguments[] = {reference, NULL};
    if (!check_registry(&buildah->options->allowed, reference, err))
        return false;
    fprintf(stderr, "Pulling %s\n", reference);
    return gb_buildah_run(buildah, (gb_buildah_call){script, arguments, .pulls = true}, err) ||
           GB_WRAP(err, "%s is not an installed image, and cannot be pulled", reference);
}

bool gb_bases_provide(gb_bases *bases, gb_buildah *buildah, const char *reference, gb_error *err)
{
    char digest[GB_IMAGE_DIGEST_SIZE];
    if (reference[strspn(reference, REFERENCE_LETTERS)] ||
        gb_strings_contain(&bases->references, reference))
        return GB_FAIL(err, GB_BAD_REQUEST, "buildah cannot use \"%s\" as an image", reference);
    if (bases->references.count == GB_BASES_MAX)
        return GB_FAIL(err, GB_BAD_REQUEST, "a Dockerfile may name at most %d images",
                       GB_BASES_MAX);
    gb_strings_add(&bases->references, reference);
    return find_installed(buildah->scratch->images, reference, digest)
               ? use_installed(bases, buildah, reference, digest, err)
               : pull(buildah, reference, err);
}

bool gb_bases_guess(gb_bases *bases, gb_buildah *buildah, const char *dockerfile, gb_error *err)
{
    char digest[GB_IMAGE_DIGEST_SIZE];
    size_t guesses = 0;
    for (const char *at = dockerfile; guesses++ < GB_BASES_MAX && (at = strcasestr(at, "from"));) {
        at += strlen("from");
        at += strspn(at, " \t=");
        GB_AUTO_FREE char *word = gb_copy_bytes(at, strspn(at, REFERENCE_LETTERS));
        if (!gb_ends_with(word, ".") && !gb_strings_contain(&bases->references, word) &&
            find_installed(buildah->scratch->images, word, digest) &&
            !gb_bases_provide(bases, buildah, word, err))
            return false;
    }
    return true;
}

const char *gb_bases_find(const gb_bases *bases, const char *layer_digest)
{
    for (size_t i = 0; i < bases->installed_count; i++)
        if (gb_ends_with(layer_digest, bases->installed[i].stand_in))
            return bases->installed[i].digest;
    return NULL;
}

void gb_bases_release(gb_bases *bases)
{
    while (bases->installed_count > 0)
        gb_image_unmount(&bases->installed[--bases->installed_count].mounted);
    gb_strings_release(&bases->references);
}
