#include "config/environment.h"

#include "base/error.h"
#include "base/log.h"
#include "config/text_file.h"
#include "ports/values.h"

#include <string.h>

#define KEY "sandbox.environment_passthrough_file"
#define FILE_BYTES_MAX (64 * 1024)

/* Why a name may not be passed, or NULL. */
static const char *objection(const char *name)
{
    if (gb_is_credential_variable(name))
        return "is a credential (tier 0), which never reaches a sandbox";
    return gb_is_fixed_variable(name, strlen(name)) ? "is set by the sandbox itself" : NULL;
}

/* Cuts off a comment and the blanks around what is left. */
static char *trim(char *line)
{
    line += strspn(line, " \t");
    size_t length = strcspn(line, "#");
    while (length && strchr(" \t", line[length - 1]))
        length--;
    line[length] = '\0';
    return line;
}

/* Reads on past a malformed line, so that one cannot hide a credential further down. `problem` gets
 * the first such line. */
static bool read_names(const char *file, gb_strings *names, gb_error *problem, gb_error *err)
{
    GB_AUTO_BUFFER contents = {0};
    if (!gb_read_text_file(KEY, file, FILE_BYTES_MAX, &contents, problem))
        return true;
    char *rest = contents.data;
    for (size_t line = 1; rest; line++) {
        const char *name = trim(strsep(&rest, "\n"));
        bool is_name = gb_is_variable_name(name, strlen(name));
        if (is_name && objection(name))
            return GB_FAIL(err, GB_CONFIGURATION, "%s:%zu: %s %s: remove the line", file, line,
                           name, objection(name));
        if (is_name && !gb_strings_contain(names, name))
            gb_strings_add(names, name);
        if (!is_name && *name && !problem->status)
            gb_error_set(problem, GB_CONFIGURATION, "%s:%zu: write one name a line, with no value",
                         file, line);
    }
    return true;
}

bool gb_passthrough_check(const char *file, gb_error *problem, gb_error *err)
{
    GB_AUTO_STRINGS names = {0};
    return !file || read_names(file, &names, problem, err);
}

bool gb_passthrough_load(const char *file, gb_strings *variables, gb_error *err)
{
    GB_AUTO_STRINGS names = {0};
    gb_error problem = {0};
    if (file && !read_names(file, &names, &problem, err))
        return false;
    if (problem.status) {
        GB_LOG(GB_ERROR, "environment.passthrough_ignored", GB_TEXT("message", problem.message));
        return true;
    }
    size_t total = 0;
    for (size_t i = 0; i < names.count; i++) {
        const char *value = getenv(names.items[i]);
        if (!value) {
            GB_LOG(GB_WARNING, "environment.variable_unset", GB_TEXT("name", names.items[i]));
            continue;
        }
        gb_strings_adopt(variables, gb_format("%s=%s", names.items[i], value));
        total += strlen(variables->items[variables->count - 1]) + 1;
    }
    return total <= GB_ENVIRONMENT_BYTES_MAX ||
           GB_FAIL(err, GB_CONFIGURATION, "the variables in %s take %zu bytes, and %d fit", file,
                   total, GB_ENVIRONMENT_BYTES_MAX);
}
