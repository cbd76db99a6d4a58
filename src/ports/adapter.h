/* What an adapter of the two ports implements. The public functions check their arguments and
 * bring size-prefixed structs up to date, so an adapter sees only well-formed ones, and never NULL
 * options. An adapter's own struct starts with the one that it extends. */
#ifndef GB_PORTS_ADAPTER_H
#define GB_PORTS_ADAPTER_H

#include "base/buffer.h"

#include <glovebox/workspace.h>

#define GB_LISTING_MAX 10000

/* One gb_execute. The command's working_directory is never NULL, and "" for the root. */
typedef struct gb_call {
    gb_command command;
    gb_execute_options options;
    gb_buffer standard_output, standard_error;
    struct gb_cell *cell; /* or NULL; see cell.h */
} gb_call;

/* Hands output to the caller, or collects it for the result. False asks for cancellation. */
bool gb_call_output(gb_call *call, gb_stream stream, const void *data, size_t size);

/* These call the caller's callbacks, where it has them. */
bool gb_call_take_turn(gb_call *call, gb_error *err);
void gb_call_started(const gb_call *call);
bool gb_call_is_awaited(const gb_call *call);

/* "" for each way of naming the root, else the path itself. */
const char *gb_path_from_root(const char *path);

/* gb_file_reader_open, for a caller that hashes the bytes itself and wants only their size. */
bool gb_file_reader_open_unhashed(gb_workspace *workspace, const char *path,
                                  gb_file_reader **reader, gb_error *err);

struct gb_execution {
    const struct gb_execution_methods *methods;
};

struct gb_execution_methods {
    bool (*provision)(gb_execution *port, const gb_spec *spec, gb_handle *handle, gb_error *err);
    /* Fills a zeroed result, but for timed_out and the output's bytes. */
    bool (*execute)(gb_execution *port, const gb_handle *handle, gb_call *call, gb_result *result,
                    gb_error *err);
    bool (*destroy)(gb_execution *port, const gb_handle *handle, gb_error *err);
    bool (*workspace)(gb_execution *port, const gb_handle *handle, gb_workspace **workspace,
                      gb_error *err);
    void (*free)(gb_execution *port);
};

struct gb_workspace {
    const struct gb_workspace_methods *methods;
};

/* Each path has passed gb_path_check, and the root is "". */
struct gb_workspace_methods {
    /* Gives the path relative to the root. */
    bool (*resolve)(gb_workspace *workspace, const char *path, char relative[GB_PATH_SIZE],
                    gb_error *err);
    bool (*describe)(gb_workspace *workspace, const char *path, gb_file_info *info, gb_error *err);
    /* Fills a zeroed listing. */
    bool (*list)(gb_workspace *workspace, const char *path, bool recursive, size_t limit,
                 gb_listing *listing, gb_error *err);
    /* Unless `hashed`, the reader's info need never get a digest or a provenance. */
    bool (*open_reader)(gb_workspace *workspace, const char *path, bool hashed,
                        gb_file_reader **reader, gb_error *err);
    bool (*open_writer)(gb_workspace *workspace, const char *path, const gb_write_options *options,
                        gb_file_writer **writer, gb_error *err);
    void (*free)(gb_workspace *workspace);
};

struct gb_file_reader {
    bool (*read)(gb_file_reader *reader, void *data, size_t capacity, size_t *got, gb_error *err);
    void (*free)(gb_file_reader *reader);
    gb_file_info info;
};

struct gb_file_writer {
    bool (*write)(gb_file_writer *writer, const void *data, size_t size, gb_error *err);
    bool (*commit)(gb_file_writer *writer, gb_file_info *info, gb_error *err);
    void (*free)(gb_file_writer *writer);
};

#endif
