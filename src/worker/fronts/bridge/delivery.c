#include "worker/fronts/bridge/delivery.h"

#include "base/embed.h"
#include "base/text.h"

#include <string.h>

#define DIRECTORY "/dev/shm/.glovebox"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

GB_EMBED(gb_python_starter, WRITTEN "start.py");
GB_EMBED(gb_bash_starter, WRITTEN "start.sh");
GB_EMBED(gb_python_module, WRITTEN "glovebox_bridge.py");
GB_EMBED(gb_call_program, BUILT "glovebox-call");

static void add_file(gb_strings *argv, gb_buffer *input, const char *data, size_t size)
{
    gb_strings_adopt(argv, gb_format("%zu", size));
    gb_buffer_append(input, data, size);
}

void gb_script_pack(const gb_script *script, gb_strings *argv, gb_buffer *input)
{
    const char *const python[] = {"python3", "-u", "-c", gb_python_starter};
    const char *const bash[] = {"bash", "-c", gb_bash_starter, "bash"};
    for (size_t i = 0; i < GB_COUNT(python); i++)
        gb_strings_add(argv, script->is_bash ? bash[i] : python[i]);
    gb_strings_add(argv, DIRECTORY);
    gb_strings_add(argv, script->input ? "given" : "none");

    const char *source = script->source;
    source += gb_starts_with(source, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    add_file(argv, input, gb_python_module, gb_python_module_size);
    add_file(argv, input, source, strlen(source));
    if (script->is_bash)
        add_file(argv, input, gb_call_program, gb_call_program_size);
    if (script->input)
        gb_buffer_append(input, script->input, script->input_size);
}
