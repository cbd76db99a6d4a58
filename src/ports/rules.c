#include "ports/rules.h"

#include "base/text.h"

#include <limits.h>
#include <string.h>

void gb_path_error(gb_error *err, gb_status status, const char *path, const char *fault)
{
    GB_AUTO_FREE char *shown = gb_printable(*path ? path : ".");
    int length = (int)gb_utf8_floor(shown, strlen(shown), GB_MIN(strlen(shown), 300));
    gb_error_set(err, status, "\"%.*s%s\" %s", length, shown, shown[length] ? "..." : "", fault);
}

bool gb_check_kind(const char *path, gb_entry_kind found, gb_entry_kind wanted, gb_error *err)
{
    if (found == wanted)
        return true;
    const char *fault = wanted == GB_ENTRY_DIRECTORY  ? "is not a directory"
                        : found == GB_ENTRY_DIRECTORY ? GB_FAULT_DIRECTORY
                                                      : "is not a regular file";
    return GB_FAIL_PATH(err, GB_TOOL_VALIDATION, path, fault);
}

bool gb_fail_parent(const char *path, gb_entry_kind wanted, gb_error *err)
{
    gb_status status = wanted == GB_ENTRY_DIRECTORY ? GB_TOOL_VALIDATION : GB_NOT_FOUND;
    return GB_FAIL_PATH(err, status, path, GB_FAULT_PARENT);
}

bool gb_check_replaceable(const char *path, gb_entry_kind found, gb_entry_kind written,
                          gb_error *err)
{
    if (written == GB_ENTRY_DIRECTORY)
        return gb_check_kind(path, found, GB_ENTRY_DIRECTORY, err);
    return found == GB_ENTRY_SYMLINK || gb_check_kind(path, found, GB_ENTRY_FILE, err);
}

bool gb_check_written(gb_entry_kind kind, const char *data, size_t size, bool complete,
                      gb_error *err)
{
    if (kind == GB_ENTRY_DIRECTORY && size)
        return GB_FAIL(err, GB_TOOL_VALIDATION, "a directory takes no bytes: send none");
    if (kind == GB_ENTRY_SYMLINK && (size ? size >= PATH_MAX || memchr(data, 0, size) : complete))
        return GB_FAIL(err, GB_TOOL_VALIDATION,
                       "a link's target must be 1 to %d bytes long, with no NUL", PATH_MAX - 1);
    return true;
}

uint32_t gb_written_mode(const gb_write_options *options, const uint32_t *old)
{
    if (options->kind == GB_ENTRY_SYMLINK)
        return 0777;
    if (options->mode)
        return options->mode;
    if (old)
        return *old & 0777;
    return options->kind == GB_ENTRY_FILE ? 0644 : 0755;
}

bool gb_spend_writer(bool *spent, gb_error *err)
{
    if (*spent)
        return GB_FAIL(err, GB_EXECUTION_REJECTED, "the write has ended: open a new writer");
    *spent = true;
    return true;
}

bool gb_fail_working_directory(gb_error *err)
{
    if (err->status == GB_NOT_FOUND)
        err->status = GB_TOOL_VALIDATION;
    return GB_WRAP(err, "working_directory");
}
