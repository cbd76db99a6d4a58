#include "cli/dispatch.h"

#include "base/error.h"
#include "base/text.h"
#include "cli/help.h"
#include "cli/options.h"

#include <stdio.h>
#include <string.h>

#define EXIT_USAGE 2

#define GB_ENTRY(stem) extern const gb_verb gb_verb_##stem;
#include "verbs.inc"
#undef GB_ENTRY

const gb_named_verb gb_verbs[] = {
#define GB_ENTRY(stem) {#stem, &gb_verb_##stem},
#include "verbs.inc"
#undef GB_ENTRY
    {0},
};

/* A message may have several lines, and may quote a library that quotes its input. */
static int report(const gb_error *err, int exit_code)
{
    GB_AUTO_FREE char *lines = gb_format("glovebox: %s", err->message);
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        GB_AUTO_FREE char *shown = gb_printable(line);
        fprintf(stderr, "%s\n", shown);
    }
    return exit_code;
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

/* Lists the actions of one verb, or of all. */
static void print_overview(FILE *out, const char *only)
{
    fprintf(out, "Usage: glovebox COMMAND [OPTION]...\n\n%sCommands:\n",
            only ? "" : "Runs untrusted code in a sandbox.\n\n");
    for (size_t i = 0; gb_verbs[i].name; i++)
        if (!only || strcmp(only, gb_verbs[i].name) == 0)
            gb_help_list_actions(out, gb_verbs[i].name, gb_verbs[i].verb);
    fprintf(out, "\nEach command takes --help. \"glovebox --version\" prints the version.\n");
}

static int run_action(const char *verb, const gb_action *action, char *const *words)
{
    GB_AUTO_FREE char *command = gb_help_command(verb, action);
    GB_CLEANUP(gb_arguments_release) gb_arguments arguments = {0};
    gb_error err = {0};
    if (!gb_arguments_parse(action, words, &arguments, &err)) {
        fprintf(stderr, "glovebox: %s\nSee \"glovebox %s --help\".\n", err.message, command);
        return action->failure_code ? action->failure_code : EXIT_USAGE;
    }
    if (arguments.help) {
        gb_help_describe(stdout, command, action);
        return EXIT_SUCCESS;
    }
    gb_invocation invocation = {
        .options = arguments.options,
        .operands = (char *const *)gb_strings_vector(&arguments.operands),
        .operand_count = arguments.operands.count,
    };
    if (!action->run(&invocation, &err))
        return report(&err, action->failure_code ? action->failure_code : EXIT_FAILURE);
    return invocation.exit_code;
}

static int run_verb(const char *name, const gb_verb *verb, char *const *words)
{
    if (!verb->actions[0].name)
        return run_action(name, verb->actions, words);
    if (!words[0] || asks_for_help(words[0])) {
        print_overview(words[0] ? stdout : stderr, name);
        return words[0] ? EXIT_SUCCESS : EXIT_USAGE;
    }
    GB_AUTO_STRINGS known = {0};
    for (size_t i = 0; i < verb->count; i++) {
        if (strcmp(words[0], verb->actions[i].name) == 0)
            return run_action(name, &verb->actions[i], words + 1);
        gb_strings_add(&known, verb->actions[i].name);
    }
    gb_error err = {0};
    gb_help_unknown("command", words[0], &known, &err);
    fprintf(stderr, "glovebox: %s\nSee \"glovebox %s --help\".\n", err.message, name);
    return EXIT_USAGE;
}

static int run_named(const char *name, char *const *words)
{
    GB_AUTO_STRINGS known = {0};
    for (size_t i = 0; gb_verbs[i].name; i++) {
        if (strcmp(name, gb_verbs[i].name) == 0)
            return run_verb(name, gb_verbs[i].verb, words);
        gb_strings_add(&known, gb_verbs[i].name);
    }
    gb_error err = {0};
    gb_help_unknown("command", name, &known, &err);
    fprintf(stderr, "glovebox: %s\nSee \"glovebox --help\".\n", err.message);
    return EXIT_USAGE;
}

static int run_words(char *const *words)
{
    if (!words[0]) {
        print_overview(stderr, NULL);
        return EXIT_USAGE;
    }
    if (asks_for_help(words[0])) {
        if (words[1])
            return run_named(words[1], (char *[]){(char[]){"--help"}, NULL});
        print_overview(stdout, NULL);
        return EXIT_SUCCESS;
    }
    if (strcmp(words[0], "--version") == 0) {
        puts("glovebox " GB_VERSION);
        return EXIT_SUCCESS;
    }
    return run_named(words[0], words + 1);
}

int gb_dispatch(char *const *words)
{
    int exit_code = run_words(words);
    if ((fflush(stdout) == 0 && !ferror(stdout)) || exit_code != EXIT_SUCCESS)
        return exit_code;
    gb_error err = {0};
    gb_error_set_errno(&err, GB_INTERNAL, "cannot write to stdout");
    return report(&err, EXIT_FAILURE);
}
