#include "manual/manual.h"

#include "cli/help.h"

#include <ctype.h>
#include <string.h>

/* Appends `markup` as it is, and then `text` with nothing in it that roff would interpret. */
static void put(gb_buffer *page, const char *markup, const char *text)
{
    gb_buffer_append_text(page, markup);
    if (*text == '.')
        gb_buffer_append_text(page, "\\&");
    for (; *text; text++) {
        const char *escape = *text == '\\'   ? "\\e"
                             : *text == '-'  ? "\\-"
                             : *text == '\'' ? "\\(aq"
                                             : NULL;
        gb_buffer_append(page, escape ? escape : text, escape ? strlen(escape) : 1);
    }
}

static void begin(gb_buffer *page, const char *name, int section, const char *summary)
{
    GB_AUTO_FREE char *title = gb_copy_string(name);
    for (char *at = title; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    gb_buffer_printf(page, ".TH %s %d \"\" \"Glovebox " GB_VERSION "\"\n.nh\n.ad l\n", title,
                     section);
    put(page, ".SH NAME\n", name);
    put(page, " \\- ", summary);
}

static void item(gb_buffer *page, const char *term, const char *meaning)
{
    put(page, "\n.TP\n\\fB", term);
    put(page, "\\fR\n", meaning);
}

void gb_manual_overview(gb_buffer *page)
{
    begin(page, "glovebox", 1, "run untrusted code in a sandbox");
    put(page, "\n.SH SYNOPSIS\n\\fBglovebox\\fR ", "COMMAND [OPTION]...");
    put(page, "\n.SH DESCRIPTION\n",
        "Glovebox runs code behind gVisor or a microVM, and tells why a command died, which files "
        "it changed and which hosts it tried. Each command takes --help, and has a page of its "
        "own. The full manual is installed in share/doc/glovebox.");
    gb_buffer_append_text(page, "\n.SH COMMANDS");
    for (const gb_named_verb *named = gb_verbs; named->name; named++)
        for (size_t i = 0; i < named->verb->count; i++) {
            GB_AUTO_FREE char *command = gb_help_command(named->name, &named->verb->actions[i]);
            item(page, command, named->verb->actions[i].summary);
        }
    gb_buffer_append_text(page, "\n.SH ENVIRONMENT");
    item(page, "GLOVEBOX_URL",
         "The server: http://HOST:PORT, https://HOST:PORT or unix:PATH. The default "
         "is " GB_DEFAULT_LISTEN ".");
    item(page, "GLOVEBOX_TOKEN", "The token, for a server that asks for one.");
    item(page, "GLOVEBOX_CA_FILE", "Certificates to trust in place of the system's.");
    item(page, "GLOVEBOX_RETRY_SECONDS", "How long to wait for a busy server. The default is 30.");
    gb_buffer_append_text(page, "\n.SH SEE ALSO\n");
    for (const gb_named_verb *named = gb_verbs; named->name; named++)
        gb_buffer_printf(page, ".BR glovebox\\-%s (1),\n", named->name);
    gb_buffer_append_text(page, ".BR glovebox.yaml (5)\n");
}

static void describe_option(gb_buffer *page, const gb_option *option)
{
    GB_AUTO_BUFFER term = {0};
    if (option->letter)
        gb_buffer_printf(&term, "-%c, ", option->letter);
    gb_buffer_printf(&term, "--%s", option->name);
    if (option->value)
        gb_buffer_printf(&term, " %s", option->value);
    item(page, term.data, option->help);
    if (option->kind == GB_OPTION_STRINGS)
        gb_buffer_append_text(page, " (repeatable)");
}

void gb_manual_verb(gb_buffer *page, const gb_named_verb *named)
{
    const gb_action *first = named->verb->actions, *end = first + named->verb->count;
    GB_AUTO_FREE char *name = gb_format("glovebox-%s", named->name);
    GB_AUTO_FREE char *several = gb_format("The %s commands of Glovebox", named->name);
    begin(page, name, 1, named->verb->count > 1 ? several : first->summary);
    gb_buffer_append_text(page, "\n.SH USAGE");
    for (const gb_action *action = first; action < end; action++) {
        GB_AUTO_FREE char *command = gb_help_command(named->name, action);
        GB_AUTO_FREE char *arguments = gb_help_arguments(action);
        put(page, "\n.SS glovebox ", command);
        put(page, "", arguments);
        put(page, "\n", action->summary);
        for (size_t i = 0; i < action->option_count; i++)
            describe_option(page, &action->options[i]);
    }
    gb_buffer_append_text(page, "\n.SH SEE ALSO\n.BR glovebox (1)\n");
}

void gb_manual_keys(gb_buffer *page, const gb_key *keys, size_t count)
{
    begin(page, "glovebox.yaml", 5, "the configuration of Glovebox");
    put(page, "\n.SH DESCRIPTION\n",
        "Glovebox reads the file that --config names, else " GB_DEFAULT_CONFIG " if it exists. "
        "Every key is optional, and may be written nested or with dots. Secrets appear only as "
        "paths to files. A relative path starts at the file's directory.");
    gb_buffer_append_text(page, "\n.SH KEYS");
    for (const gb_key *key = keys; key < keys + count; key++) {
        GB_AUTO_FREE char *explanation = gb_manual_explain(key);
        item(page, key->name, explanation);
        if (key->initial)
            put(page, "\nDefault: ", key->initial);
    }
    gb_buffer_append_text(page, "\n.SH SEE ALSO\n.BR glovebox (1),\n.BR glovebox\\-config (1)\n");
}
