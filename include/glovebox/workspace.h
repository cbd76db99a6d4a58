/* The workspace port: the files of one sandbox, without the power to run anything.
 *
 * Paths are relative to /workspace. A link is followed only while it stays inside. A path that is
 * malformed or leads outside fails with GB_WORKSPACE_ESCAPE, a missing file with GB_NOT_FOUND, a
 * file of the wrong kind with GB_TOOL_VALIDATION and a full volume with GB_QUOTA_EXCEEDED.
 * A workspace may be used from several threads, also while a command runs. */
#ifndef GLOVEBOX_WORKSPACE_H
#define GLOVEBOX_WORKSPACE_H

#include <glovebox/execution.h>

#define GB_WORKSPACE_ROOT "/workspace"
#define GB_PATH_SIZE 4097 /* the longest resolved path, with its NUL */

typedef struct gb_workspace gb_workspace;
typedef struct gb_file_reader gb_file_reader;
typedef struct gb_file_writer gb_file_writer;

typedef enum gb_provenance {
    GB_PROVENANCE_UNKNOWN,
    GB_PROVENANCE_TOOL_WRITTEN,
    GB_PROVENANCE_SANDBOX_WRITTEN,
} gb_provenance;

typedef enum gb_entry_kind {
    GB_ENTRY_FILE,
    GB_ENTRY_DIRECTORY,
    GB_ENTRY_SYMLINK,
    GB_ENTRY_OTHER,
} gb_entry_kind;

typedef struct gb_file_info {
    uint64_t size_bytes;
    char sha256[GB_SHA256_SIZE];
    gb_provenance provenance; /* of exactly the bytes that `sha256` covers */
    uint32_t mode;            /* permission bits */
    bool created;             /* after a write: nothing was there before */
} gb_file_info;

typedef struct gb_entry {
    char *path; /* relative to /workspace */
    gb_entry_kind kind;
    uint64_t size_bytes; /* 0 unless it is a file */
} gb_entry;

typedef struct gb_listing {
    gb_entry *entries; /* in byte order of path */
    size_t count;
    bool truncated;
} gb_listing;

typedef struct gb_write_options {
    size_t size;
    gb_provenance provenance; /* what to record */
    uint32_t mode;            /* permission bits; 0 keeps the old file's, or gives 0644 */
    gb_entry_kind kind;       /* a directory takes no bytes; a link's bytes are its target */
} gb_write_options;

/* The workspace of a sandbox. It must be freed before `port`. Its calls fail as gb_execute does
 * when the handle is not good. */
GB_API bool gb_workspace_open(gb_execution *port, const gb_handle *handle, gb_workspace **workspace,
                              gb_error *err);

/* The same port over a plain directory. Provenance lasts until it is freed. */
GB_API bool gb_workspace_open_directory(const char *directory, gb_workspace **workspace,
                                        gb_error *err);

GB_API void gb_workspace_free(gb_workspace *workspace);

/* The half of containment that needs no filesystem. It refuses an absolute path, a NUL, an empty,
 * "." or ".." component, a component over 255 bytes and a result over 4096. Only the whole string
 * "." or "" means the root. */
GB_API bool gb_path_check(const char *path, size_t length, gb_error *err);

/* Gives "/workspace" or a path under it, with every link followed. It need not exist. */
GB_API bool gb_workspace_resolve(gb_workspace *workspace, const char *path, size_t length,
                                 char resolved[GB_PATH_SIZE], gb_error *err);

/* The digest of a regular file as it is now. */
GB_API bool gb_workspace_describe(gb_workspace *workspace, const char *path, gb_file_info *info,
                                  gb_error *err);

/* GB_PROVENANCE_UNKNOWN for a path that holds no regular file. */
GB_API bool gb_workspace_provenance(gb_workspace *workspace, const char *path,
                                    gb_provenance *provenance, gb_error *err);

/* Lists the first `limit` entries, at most 10000. Links inside the directory are not followed. */
GB_API bool gb_workspace_list(gb_workspace *workspace, const char *path, bool recursive,
                              size_t limit, gb_listing **listing, gb_error *err);
GB_API void gb_listing_free(gb_listing *listing);

/* A whole file in memory, followed by a NUL; free() it. GB_TOO_LARGE above `limit` bytes. */
GB_API bool gb_workspace_read(gb_workspace *workspace, const char *path, size_t limit, char **data,
                              gb_file_info *info, gb_error *err);

/* Replaces a file at once, and makes its missing parents. NULL options record
 * GB_PROVENANCE_TOOL_WRITTEN. `info` may be NULL. The write is not a command's file change. */
GB_API bool gb_workspace_write(gb_workspace *workspace, const char *path, const void *data,
                               size_t size, const gb_write_options *options, gb_file_info *info,
                               gb_error *err);

/* Streamed reading. It yields exactly the size that the file had when opened, or fails with
 * GB_ARTIFACT_INTEGRITY if the file shrank. The info has size_bytes and mode from the start, and
 * the rest once a read has given 0 bytes. */
GB_API bool gb_file_reader_open(gb_workspace *workspace, const char *path, gb_file_reader **reader,
                                gb_error *err);
GB_API bool gb_file_reader_read(gb_file_reader *reader, void *data, size_t capacity, size_t *got,
                                gb_error *err);
GB_API const gb_file_info *gb_file_reader_info(const gb_file_reader *reader);
GB_API void gb_file_reader_free(gb_file_reader *reader);

/* Streamed writing. Nothing shows until the commit, and freeing without one changes nothing. */
GB_API bool gb_file_writer_open(gb_workspace *workspace, const char *path,
                                const gb_write_options *options, gb_file_writer **writer,
                                gb_error *err);
GB_API bool gb_file_writer_write(gb_file_writer *writer, const void *data, size_t size,
                                 gb_error *err);
GB_API bool gb_file_writer_commit(gb_file_writer *writer, gb_file_info *info, gb_error *err);
GB_API void gb_file_writer_free(gb_file_writer *writer);

/* "tool_written", "directory" and so on. NULL for a value out of range. */
GB_API const char *gb_provenance_name(gb_provenance provenance);
GB_API const char *gb_entry_kind_name(gb_entry_kind kind);

#endif
