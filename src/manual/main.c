/* glovebox-manual: writes its files into the working directory, laid out as they go in share/.
 * With --keys it prints docs/configuration-keys.md instead. */
#include "base/error.h"
#include "base/fd.h"
#include "cli/setup/files.h"
#include "manual/manual.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

/* Leaves `text` empty. */
static bool save(const char *directory, const char *name, gb_buffer *text, gb_error *err)
{
    GB_AUTO_FREE char *path = gb_format("%s/%s", directory, name);
    GB_AUTO_FREE char *contents = gb_buffer_take(text);
    return (gb_make_directories(directory, 0755) &&
            gb_write_file(AT_FDCWD, path, contents, 0644)) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write %s", path);
}

static bool describe_commands(gb_error *err)
{
    GB_AUTO_BUFFER text = {0};
    for (const gb_named_verb *named = gb_verbs; named->name; named++) {
        GB_AUTO_FREE char *name = gb_format("glovebox-%s.1", named->name);
        gb_manual_verb(&text, named);
        if (!save("man/man1", name, &text, err))
            return false;
    }
    gb_manual_overview(&text);
    if (!save("man/man1", "glovebox.1", &text, err))
        return false;
    gb_manual_bash_completion(&text);
    return save("bash-completion/completions", "glovebox", &text, err);
}

static bool describe_keys(const gb_key *keys, size_t count, gb_error *err)
{
    GB_AUTO_BUFFER text = {0};
    gb_manual_configuration(&text, keys, count);
    GB_AUTO_FREE char *sealed = gb_seal_for_setup(text.data);
    gb_buffer_truncate(&text, 0);
    gb_buffer_append_text(&text, sealed);
    if (!save("glovebox", "glovebox.yaml", &text, err))
        return false;
    gb_manual_keys(&text, keys, count);
    return save("man/man5", "glovebox.yaml.5", &text, err);
}

static bool print_key_page(const gb_key *keys, size_t count, gb_error *err)
{
    GB_AUTO_BUFFER page = {0};
    gb_manual_key_page(&page, keys, count);
    return (fputs(page.data, stdout) >= 0 && fflush(stdout) == 0) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot print the page");
}

static bool run(int argc, char **argv, gb_error *err)
{
    bool key_page = argc == 2 && strcmp(argv[1], "--keys") == 0;
    if (argc > 1 && !key_page)
        return GB_FAIL(err, GB_BAD_REQUEST, "usage: glovebox-manual [--keys]");
    GB_AUTO(gb_config) *defaults = NULL;
    if (!gb_config_load("/dev/null", NULL, &defaults, err))
        return false;
    size_t count;
    const gb_key *keys = gb_config_keys(defaults, &count);
    if (key_page)
        return print_key_page(keys, count, err);
    return describe_commands(err) && describe_keys(keys, count, err);
}

int main(int argc, char **argv)
{
    gb_error err;
    if (run(argc, argv, &err))
        return EXIT_SUCCESS;
    fprintf(stderr, "glovebox-manual: %s\n", err.message);
    return EXIT_FAILURE;
}
