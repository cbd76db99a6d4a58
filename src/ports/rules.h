/* What every adapter of the workspace port refuses, and in which words. */
#ifndef GB_PORTS_RULES_H
#define GB_PORTS_RULES_H

#include "base/error.h"

#include <glovebox/workspace.h>

#define GB_FAULT_MISSING "does not exist in the workspace"
#define GB_FAULT_DIRECTORY "is a directory: name a file in it"
#define GB_FAULT_PARENT "has a parent that is not a directory"
#define GB_FAULT_FULL "does not fit in the workspace: remove some files"

/* Fails with the message: "path" and then `fault`. */
void gb_path_error(gb_error *err, gb_status status, const char *path, const char *fault);
#define GB_FAIL_PATH(err, status, path, fault) (gb_path_error(err, status, path, fault), gb_false())

/* Fails with GB_TOOL_VALIDATION unless what is at `path` is of the kind `wanted`. */
bool gb_check_kind(const char *path, gb_entry_kind found, gb_entry_kind wanted, gb_error *err);

/* Fails for a `path` that goes through a file. A file there is GB_NOT_FOUND, as any missing one is,
 * and a directory is GB_TOOL_VALIDATION, as when `path` itself is a file. Returns false. */
bool gb_fail_parent(const char *path, gb_entry_kind wanted, gb_error *err);

/* Whether a write of the kind `written` may take the place of what is at `path`. */
bool gb_check_replaceable(const char *path, gb_entry_kind found, gb_entry_kind written,
                          gb_error *err);

/* Whether the bytes written to a directory or a link suit it. Only `complete` ones can be few. */
bool gb_check_written(gb_entry_kind kind, const char *data, size_t size, bool complete,
                      gb_error *err);

/* The mode after a write. `old` is that of the same kind of file in the same place, or NULL. */
uint32_t gb_written_mode(const gb_write_options *options, const uint32_t *old);

/* Sets a writer's flag, and fails if it was set. A write that succeeds clears it again, so that
 * nothing is committed twice or with bytes missing. */
bool gb_spend_writer(bool *spent, gb_error *err);

/* Restates a failure to find a directory as gb_execute reports it. Returns false. */
bool gb_fail_working_directory(gb_error *err);

#endif
