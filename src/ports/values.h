/* The ports' value types, for code inside the project: their rules, and automatic clean-up. */
#ifndef GB_PORTS_VALUES_H
#define GB_PORTS_VALUES_H

#include "base/memory.h"

#include <glovebox/workspace.h>

GB_DEFINE_AUTO(gb_cancel)
GB_DEFINE_AUTO(gb_execution)
GB_DEFINE_AUTO(gb_result)
GB_DEFINE_AUTO(gb_workspace)
GB_DEFINE_AUTO(gb_listing)
GB_DEFINE_AUTO(gb_file_reader)
GB_DEFINE_AUTO(gb_file_writer)

/* The six limits as a table, for whatever reads, writes or compares them by name. */
typedef struct gb_limit_field {
    const char *name;
    size_t offset;
    uint64_t minimum; /* the least that a sandbox can work with */
    uint64_t maximum; /* the highest ceiling that an operator can set */
} gb_limit_field;

#define GB_LIMIT_COUNT 6
extern const gb_limit_field gb_limit_fields[GB_LIMIT_COUNT];

uint64_t gb_limit_get(const gb_limits *limits, const gb_limit_field *field);
void gb_limit_set(gb_limits *limits, const gb_limit_field *field, uint64_t value);

/* Each fails with GB_EXECUTION_REJECTED. NULL ceilings stand for each field's maximum. */
bool gb_limits_check(const gb_limits *limits, const gb_limits *ceilings, gb_error *err);
bool gb_spec_check(const gb_spec *spec, gb_error *err);
bool gb_handle_check(const gb_handle *handle, gb_error *err);

/* Also fails with GB_WORKSPACE_ESCAPE, for the working directory. */
bool gb_command_check(const gb_command *command, gb_error *err);

/* [A-Za-z_][A-Za-z0-9_]* */
bool gb_is_variable_name(const char *name, size_t length);

/* HOME, PATH, PWD or TMPDIR, which only the sandbox sets. */
bool gb_is_fixed_variable(const char *name, size_t length);

/* Tier 0: the names that never reach a sandbox. */
bool gb_is_credential_variable(const char *name);

#endif
