/* The ports' types as the internal protocol spells them. Decoders trust nothing: they check types,
 * ranges and paths, and fail with GB_EXECUTION_REJECTED. Arguments, variables and paths may be any
 * bytes, so they travel through gb_escape_name. */
#ifndef GB_WIRE_CODEC_H
#define GB_WIRE_CODEC_H

#include "base/strings.h"
#include "ports/values.h"

#include <jansson.h>

/* A decoded spec, and the memory that it points into. */
typedef struct gb_owned_spec {
    gb_spec spec;
    json_t *message;
    gb_strings environment;
    gb_destination *destinations, *package_destinations;
} gb_owned_spec;

json_t *gb_spec_encode(const gb_spec *spec);
bool gb_spec_decode(json_t *message, gb_owned_spec *owned, gb_error *err);
void gb_owned_spec_release(gb_owned_spec *owned);

/* A command as its keeper gets it. Its stdin follows in frames. */
typedef struct gb_order {
    gb_strings argv;
    char *working_directory;
    uint64_t timeout_seconds;
    uint64_t maximum_output_bytes;
    bool has_stdin;
    unsigned grant;
    char bridge_socket[108]; /* empty for none */
    char bridge_token[256];
} gb_order;

json_t *gb_order_encode(const gb_command *command, const gb_execute_options *options);
bool gb_order_decode(json_t *message, gb_order *order, gb_error *err);
void gb_order_release(gb_order *order);

json_t *gb_handle_encode(const gb_handle *handle);
bool gb_handle_decode(json_t *message, gb_handle *handle, gb_error *err);

/* Without the output's bytes and the changes. */
json_t *gb_result_encode(const gb_result *result);
bool gb_result_decode(json_t *message, gb_result *result, gb_error *err);

json_t *gb_change_encode(const gb_file_change *change);
bool gb_change_decode(json_t *message, gb_file_change *change, gb_error *err);

json_t *gb_decision_encode(const gb_egress_decision *decision);
bool gb_decision_decode(json_t *message, gb_egress_decision *decision, gb_error *err);

json_t *gb_entry_encode(const gb_entry *entry);
bool gb_entry_decode(json_t *message, gb_entry *entry, gb_error *err);

json_t *gb_file_info_encode(const gb_file_info *info);
bool gb_file_info_decode(json_t *message, gb_file_info *info, gb_error *err);

/* The message's "path", checked, for free(). */
bool gb_path_decode(json_t *message, char **path, gb_error *err);

#endif
