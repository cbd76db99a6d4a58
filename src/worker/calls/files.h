/* What the workspace tools and the files routes say about a file. */
#ifndef GB_WORKER_CALLS_FILES_H
#define GB_WORKER_CALLS_FILES_H

#include "ports/values.h"
#include "worker/calls/tool.h"

/* The row of a tool's argument that names a file, and the rows that gb_file_summary fills. */
#define GB_FILE_PATH_FIELD                                                                         \
    {                                                                                              \
        "path", GB_STRING, .about = "Relative to /workspace.", .minimum = 1, .audited = true,      \
                           .check = gb_tool_check_path                                             \
    }
#define GB_FILE_SUMMARY_FIELDS                                                                     \
    {"path", .type = GB_STRING}, {"byte_count", GB_INTEGER, .about = "Of the whole file."},        \
    {                                                                                              \
        "checksum", GB_STRING, .about = "The SHA-256 of the whole file, in hex."                   \
    }

json_t *gb_file_summary(const char *path, const gb_file_info *info);

/* What a tool's write records: `direct`, unless a script chose the bytes. */
gb_provenance gb_write_provenance(const gb_run_call *call, gb_provenance direct);

/* Sets a result's "trust" from the provenance of all that it shows. */
void gb_label_trust(json_t *result, gb_provenance provenance);

#endif
