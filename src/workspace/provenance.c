#include "workspace/provenance.h"

#include "base/lock.h"
#include "base/memory.h"

#include <search.h>
#include <string.h>

typedef struct line {
    const char *path; /* stored behind the line */
    char sha256[GB_SHA256_SIZE];
    gb_provenance provenance;
} line;

static int by_path(const void *a, const void *b)
{
    return strcmp(((const line *)a)->path, ((const line *)b)->path);
}

static line *find(gb_record *record, const char *path)
{
    line **found = tfind(&(line){.path = path}, &record->entries, by_path);
    return found ? *found : NULL;
}

void gb_record_set(gb_record *record, const char *path, const gb_file_info *written)
{
    GB_LOCKED(&record->mutex);
    line *known = find(record, path);
    if (!known) {
        size_t size = strlen(path) + 1;
        known = gb_alloc(sizeof *known + size);
        known->path = memcpy(known + 1, path, size);
        if (!tsearch(known, &record->entries, by_path))
            abort();
    }
    GB_SET_STRING(known->sha256, written->sha256);
    known->provenance = written->provenance;
}

void gb_record_forget(gb_record *record, const char *path)
{
    GB_LOCKED(&record->mutex);
    GB_AUTO_FREE line *known = find(record, path);
    if (known)
        tdelete(known, &record->entries, by_path);
}

gb_provenance gb_record_find(gb_record *record, const char *path, const char *sha256)
{
    GB_LOCKED(&record->mutex);
    const line *known = find(record, path);
    return known && strcmp(known->sha256, sha256) == 0 ? known->provenance : record->otherwise;
}

void gb_record_release(gb_record *record)
{
    tdestroy(record->entries, free);
}
