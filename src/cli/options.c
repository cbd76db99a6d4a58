#include "cli/options.h"

#include "base/error.h"
#include "base/text.h"
#include "cli/help.h"

#include <string.h>

static void *field_of(const gb_arguments *arguments, const gb_option *option)
{
    return (char *)arguments->options + option->offset;
}

/* `spelling` is "--name" or "-n". */
static const gb_option *find_option(const gb_action *action, const char *spelling, gb_error *err)
{
    GB_AUTO_STRINGS known = {0};
    for (size_t i = 0; i < action->option_count; i++) {
        const gb_option *option = &action->options[i];
        gb_strings_adopt(&known, gb_format("--%s", option->name));
        if (strcmp(spelling, known.items[i]) == 0 ||
            (option->letter && spelling[1] == option->letter && !spelling[2]))
            return option;
    }
    gb_help_unknown("option", spelling, &known, err);
    return NULL;
}

static bool store_value(gb_arguments *arguments, const gb_option *option, const char *value,
                        gb_error *err)
{
    if (!value || !*value || strcmp(value, "--") == 0)
        return GB_FAIL(err, GB_BAD_REQUEST, "--%s needs a value: --%s %s", option->name,
                       option->name, option->value);
    if (option->kind == GB_OPTION_STRINGS) {
        gb_strings_add(field_of(arguments, option), value);
        return true;
    }
    const char **text = field_of(arguments, option);
    if (*text)
        return GB_FAIL(err, GB_BAD_REQUEST, "--%s is given twice, and takes one value",
                       option->name);
    *text = value;
    return true;
}

/* Reads the option at words[*index], and moves the index to its value if that is the next word. */
static bool read_option(gb_arguments *arguments, char *const *words, size_t *index, gb_error *err)
{
    const char *word = words[*index];
    const char *equals = strchrnul(word, '=');
    GB_AUTO_FREE char *spelling = gb_copy_bytes(word, (size_t)(equals - word));
    const gb_option *option = find_option(arguments->action, spelling, err);
    if (!option)
        return false;
    if (option->kind != GB_OPTION_FLAG)
        return store_value(arguments, option, *equals ? equals + 1 : words[++*index], err);
    if (*equals)
        return GB_FAIL(err, GB_BAD_REQUEST, "--%s takes no value", option->name);
    *(bool *)field_of(arguments, option) = true;
    return true;
}

/* The same for a word of letters, of which the last may take a value. */
static bool read_letters(gb_arguments *arguments, char *const *words, size_t *index, gb_error *err)
{
    const char *word = words[*index];
    for (const char *letter = word + 1; *letter; letter++) {
        const gb_option *option = find_option(arguments->action, (char[]){'-', *letter, 0}, err);
        if (!option || (option->kind == GB_OPTION_FLAG && letter[1] == '='))
            return read_option(arguments, words, index, err); /* which words the mistake */
        if (option->kind != GB_OPTION_FLAG)
            return store_value(arguments, option,
                               letter[1] ? letter + 1 + (letter[1] == '=') : words[++*index], err);
        *(bool *)field_of(arguments, option) = true;
    }
    return true;
}

static bool check_operands(const gb_action *action, const gb_strings *operands, gb_error *err)
{
    if (operands->count < action->operands_min)
        return GB_FAIL(err, GB_BAD_REQUEST, "missing %s", action->operands);
    if (operands->count <= action->operands_max)
        return true;
    GB_AUTO_FREE char *shown = gb_printable(operands->items[action->operands_max]);
    return GB_FAIL(err, GB_BAD_REQUEST, "unexpected argument \"%s\"", shown);
}

bool gb_arguments_parse(const gb_action *action, char *const *words, gb_arguments *arguments,
                        gb_error *err)
{
    *arguments = (gb_arguments){action, .options = gb_alloc(GB_MAX(action->options_size, 1))};
    bool in_options = true;
    for (size_t i = 0; words[i]; i++) {
        const char *word = words[i];
        if (!in_options || word[0] != '-' || !word[1]) {
            gb_strings_add(&arguments->operands, word);
            in_options = in_options && !(action->operand_ends_options &&
                                         arguments->operands.count > action->leading_operands);
        } else if (strcmp(word, "--") == 0) {
            in_options = false;
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            arguments->help = true;
            return true;
        } else if (!(word[1] == '-' ? read_option : read_letters)(arguments, words, &i, err)) {
            return false;
        }
    }
    return check_operands(action, &arguments->operands, err);
}

void gb_arguments_release(gb_arguments *arguments)
{
    const gb_action *action = arguments->action;
    for (size_t i = 0; action && i < action->option_count; i++)
        if (action->options[i].kind == GB_OPTION_STRINGS)
            gb_strings_release(field_of(arguments, &action->options[i]));
    free(arguments->options);
    gb_strings_release(&arguments->operands);
    *arguments = (gb_arguments){0};
}
