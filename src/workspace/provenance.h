/* What the port wrote where. An entry speaks only for the exact bytes that were written, so no
 * change can inherit its trust. Safe to use from several threads. */
#ifndef GB_WORKSPACE_PROVENANCE_H
#define GB_WORKSPACE_PROVENANCE_H

#include <glovebox/workspace.h>
#include <pthread.h>

typedef struct gb_record {
    pthread_mutex_t mutex;
    void *entries;
    gb_provenance otherwise; /* of bytes that the port did not write */
} gb_record;

/* Paths are resolved. */
void gb_record_set(gb_record *record, const char *path, const gb_file_info *written);
void gb_record_forget(gb_record *record, const char *path);
gb_provenance gb_record_find(gb_record *record, const char *path, const char *sha256);
void gb_record_release(gb_record *record);

#endif
