/* Copies local files into a sandbox, for --in and cp. Everything is checked before anything is
 * sent. */
#ifndef GB_CLI_INPUTS_H
#define GB_CLI_INPUTS_H

#include "base/strings.h"
#include "cli/client.h"
#include "cli/copy/sink.h"

typedef struct gb_inputs gb_inputs;

/* Each path arrives under its last name, and one that ends in "." or ".." as its contents. A path
 * that is itself a link is followed; links further down stay links. Call it before the client gives
 * up root. */
bool gb_inputs_gather(const gb_strings *paths, gb_inputs **inputs, gb_error *err);

/* One path alone, whose own entry has the name "". With `follow`, it is followed if it is a link.
 */
bool gb_inputs_gather_tree(const char *path, bool follow, gb_inputs **inputs, gb_error *err);

/* Whether the path of gb_inputs_gather_tree is a directory. */
bool gb_inputs_is_directory(const gb_inputs *inputs);

/* Gives each entry to `sink`, a directory before what it holds. */
bool gb_inputs_send(const gb_inputs *inputs, const gb_sink *sink, gb_error *err);

bool gb_inputs_upload(const gb_inputs *inputs, gb_client *client, const char *run_id,
                      gb_error *err);

/* Uploads an open file or link, or makes a directory if `file` is -1. `size` gets a file's size. */
bool gb_upload(gb_client *client, const char *run_id, const char *destination, int file,
               uint64_t *size, gb_error *err);

void gb_inputs_free(gb_inputs *inputs);
GB_DEFINE_AUTO(gb_inputs)

#endif
