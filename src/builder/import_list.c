#include "builder/import_list.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "builder/source.h"
#include "builder/store.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define LIST_MAX (1024 * 1024)
#define BLANKS " \t\r"
#define NAME_LENGTH_MAX (GB_ID_SIZE - 1)
#define HASH_LENGTH 8

typedef struct image_list {
    gb_strings sources, names; /* a name is "" where the line has none */
} image_list;

static void release_list(image_list *list)
{
    gb_strings_release(&list->sources);
    gb_strings_release(&list->names);
}

static bool take_line(char *line, image_list *list, gb_error *err)
{
    const char *source = strtok_r(line, BLANKS, &line);
    if (!source || source[0] == '#')
        return true;
    const char *name = strtok_r(NULL, BLANKS, &line);
    const char *more = name && name[0] != '#' ? strtok_r(NULL, BLANKS, &line) : NULL;
    name = name && name[0] != '#' ? name : NULL;
    if (more && more[0] != '#')
        return GB_FAIL(err, GB_BAD_REQUEST, "write SOURCE, or SOURCE and NAME");
    if (name && !gb_image_check_name(name, err))
        return false;
    if (name && gb_strings_contain(&list->names, name))
        return GB_FAIL(err, GB_BAD_REQUEST, "an earlier line has the name \"%s\" too", name);
    gb_strings_add(&list->sources, source);
    gb_strings_add(&list->names, name ? name : "");
    return true;
}

static bool read_list(const char *file, image_list *list, gb_error *err)
{
    GB_AUTO_BUFFER text = {0};
    if (!gb_read_file(AT_FDCWD, strcmp(file, "-") == 0 ? "/dev/stdin" : file, LIST_MAX, &text))
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot read the list %s, of up to 1 MiB", file);
    if (text.length && strlen(text.data) != text.length)
        return GB_FAIL(err, GB_BAD_REQUEST, "the list %s is not text", file);
    size_t number = 1;
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n")); number++)
        if (!take_line(line, list, err))
            return GB_WRAP(err, "%s:%zu", file, number);
    return true;
}

/* registry.example.com/team/app:1 is app-1, and ./app.tar is app. For free(). */
static char *name_for(const char *source)
{
    GB_AUTO_FREE char *name = gb_copy_string(source);
    for (size_t end = strlen(name); end > 1 && name[end - 1] == '/'; end--)
        name[end - 1] = '\0';
    char *start = basename(name), *archive = strstr(start, ".tar");
    if (archive && (!archive[4] || archive[4] == '.'))
        *archive = '\0';
    if (gb_ends_with(start, ":latest"))
        *strrchr(start, ':') = '\0';
    for (char *at = start; *at; at++)
        *at = isalnum((unsigned char)*at) || strchr("._", *at) ? (char)tolower(*at) : '-';
    start += strspn(start, "._-");
    if (strlen(start) <= NAME_LENGTH_MAX)
        return gb_copy_string(start);
    char hex[GB_SHA256_SIZE];
    gb_sha256(source, strlen(source), hex);
    return gb_format("%.*s-%.*s", NAME_LENGTH_MAX - HASH_LENGTH - 1, start, HASH_LENGTH, hex);
}

/* Finds whether the line's image is installed, and under which name it is or will be. */
static bool look_up(const char *image_dir, const char *source, char name[GB_ID_SIZE],
                    char digest[GB_IMAGE_DIGEST_SIZE], bool *installed, gb_error *err)
{
    GB_AUTO_CLOSE int directory = open(image_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    GB_AUTO_FREE char *origin = gb_source_origin(source);
    bool is_named = *name;
    *installed = !is_named && gb_image_find_source(directory, origin, name, digest);
    if (*installed)
        return true;
    GB_AUTO_FREE char *derived = name_for(source);
    if (!is_named)
        snprintf(name, GB_ID_SIZE, "%s", derived);
    gb_image_index index;
    gb_error missing;
    if (!gb_image_resolve(directory, name, digest, &missing))
        return true;
    if (!gb_image_describe(directory, digest, &index, err))
        return false;
    /* A flat image does not say where it came from. */
    *installed = !index.count || strcmp(index.source, origin) == 0;
    return *installed || is_named ||
           GB_FAIL(err, GB_BAD_REQUEST,
                   "\"%s\" is the name of another image: write a name after it in the list", name);
}

static bool import_line(const char *image_dir, const char *source, const char *given_name,
                        const gb_import_options *options, gb_error *err)
{
    char name[GB_ID_SIZE], digest[GB_IMAGE_DIGEST_SIZE];
    snprintf(name, sizeof name, "%s", given_name);
    bool installed;
    if (!look_up(image_dir, source, name, digest, &installed, err))
        return false;
    if (installed)
        fputs("Skipped, as it is installed.\n", stderr);
    return (installed || gb_image_import(image_dir, source, name, options, digest, err)) &&
           printf("%s %s\n", name, digest) > 0;
}

/* Each import takes over a process, and cleans up if this one ends. */
static bool import_in_child(const char *image_dir, const char *source, const char *name,
                            const gb_import_options *options)
{
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        gb_error err = {0};
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        bool imported = import_line(image_dir, source, name, options, &err);
        if (!imported)
            fprintf(stderr, "glovebox: %s\n", err.message);
        fflush(NULL);
        _exit(imported ? 0 : 1);
    }
    int status = 1;
    return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

bool gb_image_import_list(const char *image_dir, const char *file, const gb_import_options *options,
                          gb_error *err)
{
    GB_CLEANUP(release_list) image_list list = {0};
    if (!read_list(file, &list, err))
        return false;
    size_t failed = 0;
    for (size_t i = 0; i < list.sources.count; i++) {
        GB_AUTO_FREE char *shown = gb_printable(list.sources.items[i]);
        fprintf(stderr, "Image %zu of %zu: %s\n", i + 1, list.sources.count, shown);
        failed += !import_in_child(image_dir, list.sources.items[i], list.names.items[i], options);
    }
    return !failed ||
           GB_FAIL(err, GB_BAD_REQUEST,
                   "%zu of %zu images were not imported: the same command tries only those again",
                   failed, list.sources.count);
}
