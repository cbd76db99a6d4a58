#include "worker/interpreters/interpreters.h"

#include "base/embed.h"
#include "worker/fronts/bridge/delivery.h"

#include <string.h>

GB_EMBED(gb_python_loop, WRITTEN "python.py");
GB_EMBED(gb_bash_loop, WRITTEN "bash.sh");
GB_EMBED(gb_javascript_loop, WRITTEN "javascript.js");

const char *const gb_cell_languages[] = {"python", "bash", "javascript", NULL};

void gb_interpreter_pack(const char *language, gb_strings *argv, gb_buffer *input)
{
    if (strcmp(language, "javascript") != 0) {
        bool is_bash = strcmp(language, "bash") == 0;
        gb_script script = {is_bash, is_bash ? gb_bash_loop : gb_python_loop, .input = ""};
        gb_script_pack(&script, argv, input);
        return;
    }
    /* Node cannot move a descriptor itself. */
    const char *const node[] = {"sh", "-c", "exec node -e \"$1\" 3<&0 </dev/null", "sh",
                                gb_javascript_loop};
    for (size_t i = 0; i < GB_COUNT(node); i++)
        gb_strings_add(argv, node[i]);
}
