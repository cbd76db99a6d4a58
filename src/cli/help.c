#include "cli/help.h"

#include "base/error.h"
#include "base/spelling.h"
#include "base/text.h"

char *gb_help_command(const char *verb, const gb_action *action)
{
    return action->name ? gb_format("%s %s", verb, action->name) : gb_copy_string(verb);
}

void gb_help_list_actions(FILE *out, const char *name, const gb_verb *verb)
{
    for (size_t i = 0; i < verb->count; i++) {
        GB_AUTO_FREE char *command = gb_help_command(name, &verb->actions[i]);
        fprintf(out, "  %-17s %s\n", command, verb->actions[i].summary);
    }
}

static void describe_option(FILE *out, const gb_option *option)
{
    GB_AUTO_FREE char *letter = gb_format("-%c,", option->letter);
    GB_AUTO_FREE char *form =
        gb_format("--%s %s", option->name, option->value ? option->value : "");
    fprintf(out, "  %-3s %-20s %s%s\n", option->letter ? letter : "", form, option->help,
            option->kind == GB_OPTION_STRINGS ? " (repeatable)" : "");
}

char *gb_help_arguments(const gb_action *action)
{
    const char *options = action->option_count ? " [OPTION]..." : "";
    if (!action->operands)
        return gb_copy_string(options);
    return gb_format("%s%s %s", options,
                     action->operand_ends_options && !action->leading_operands ? " --" : "",
                     action->operands);
}

void gb_help_describe(FILE *out, const char *command, const gb_action *action)
{
    GB_AUTO_FREE char *arguments = gb_help_arguments(action);
    fprintf(out, "Usage: glovebox %s%s\n\n%s\n\nOptions:\n", command, arguments, action->summary);
    for (size_t i = 0; i < action->option_count; i++)
        describe_option(out, &action->options[i]);
    describe_option(out, &(gb_option){"help", .letter = 'h', .help = "show this help"});
}

void gb_help_unknown(const char *kind, const char *word, const gb_strings *known, gb_error *err)
{
    GB_AUTO_FREE char *shown = gb_printable(word);
    const char *nearest = gb_nearest_word(word, gb_strings_vector(known));
    if (nearest)
        gb_error_set(err, GB_BAD_REQUEST, "unknown %s \"%s\": did you mean \"%s\"?", kind, shown,
                     nearest);
    else
        gb_error_set(err, GB_BAD_REQUEST, "unknown %s \"%s\"", kind, shown);
}
