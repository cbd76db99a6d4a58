/* How a script gets into its sandbox, with the helpers of sandbox/. They travel at the start of the
 * command's input, and a few lines in the script's own language unpack them into memory, outside
 * the workspace. So an image needs nothing of ours, and the rest of the input is the script's. */
#ifndef GB_WORKER_FRONTS_BRIDGE_DELIVERY_H
#define GB_WORKER_FRONTS_BRIDGE_DELIVERY_H

#include "base/buffer.h"
#include "base/strings.h"

typedef struct gb_script {
    bool is_bash; /* else Python */
    const char *source;
    const char *input; /* NULL for /dev/null */
    size_t input_size;
} gb_script;

/* Gives the command that runs the script, and that command's input. */
void gb_script_pack(const gb_script *script, gb_strings *argv, gb_buffer *input);

#endif
