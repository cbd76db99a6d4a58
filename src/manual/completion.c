#include "manual/manual.h"

#include "cli/help.h"

#include <string.h>

static const char opening[] =
    "# Completion of glovebox's commands and options, for bash.\n"
    "_glovebox() {\n"
    "    local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}\n"
    "    local before=\"${COMP_WORDS[*]:1:COMP_CWORD-1} \" names='' flags='' paths='' texts=''\n"
    "    case $before in\n";

/* An empty reply leaves it to bash, which offers files. */
static const char closing[] =
    "    esac\n"
    "    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
    "    COMPREPLY=()\n"
    "    if [[ $before == *' -- '* || $paths == *\" $previous \"* ]]; then\n"
    "        return\n"
    "    elif [[ $texts == *\" $previous \"* ]]; then\n"
    "        compopt +o default 2>/dev/null\n"
    "    elif [[ $word == -* ]]; then\n"
    "        mapfile -t COMPREPLY < <(compgen -W \"--help $flags $paths $texts\" -- \"$word\")\n"
    "    elif [[ -n $names ]]; then\n"
    "        compopt +o default 2>/dev/null\n"
    "        mapfile -t COMPREPLY < <(compgen -W \"$names\" -- \"$word\")\n"
    "    fi\n"
    "}\n"
    "complete -o default -F _glovebox glovebox\n";

static const char *variable_of(const gb_option *option)
{
    static const char *const paths[] = {"FILE", "DIR", "PATH"};
    if (option->kind == GB_OPTION_FLAG)
        return "flags";
    for (size_t i = 0; i < GB_COUNT(paths); i++)
        if (strcmp(option->value, paths[i]) == 0)
            return "paths";
    return "texts";
}

static void complete_action(gb_buffer *script, const char *verb, const gb_action *action)
{
    GB_AUTO_FREE char *command = gb_help_command(verb, action);
    gb_buffer_printf(script, "    '%s '*)\n", command);
    for (size_t i = 0; i < action->option_count; i++)
        gb_buffer_printf(script, "        %s+=' --%s '\n", variable_of(&action->options[i]),
                         action->options[i].name);
    gb_buffer_append_text(script, "        ;;\n");
}

static void complete_verb(gb_buffer *script, const char *name, const gb_verb *verb)
{
    if (verb->actions[0].name) {
        gb_buffer_printf(script, "    '%s ') names='", name);
        for (size_t i = 0; i < verb->count; i++)
            gb_buffer_printf(script, " %s", verb->actions[i].name);
        gb_buffer_append_text(script, "' ;;\n");
    }
    for (size_t i = 0; i < verb->count; i++)
        complete_action(script, name, &verb->actions[i]);
}

void gb_manual_bash_completion(gb_buffer *script)
{
    gb_buffer_printf(script, "%s    ' ' | 'help ') flags=--version names='", opening);
    for (const gb_named_verb *named = gb_verbs; named->name; named++)
        gb_buffer_printf(script, " %s", named->name);
    gb_buffer_append_text(script, "' ;;\n");
    for (const gb_named_verb *named = gb_verbs; named->name; named++)
        complete_verb(script, named->name, named->verb);
    gb_buffer_append_text(script, closing);
}
