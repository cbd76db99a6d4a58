#include "wire/fs.h"

#include <string.h>

void gb_fs_put(gb_link *link, uint8_t kind, const gb_fs_record *record)
{
    const char *name = record->name ? record->name : "";
    const char *target = record->target ? record->target : "";
    size_t size = sizeof record->head + strlen(name) + 1 + strlen(target) + 1;
    char *rest = mempcpy(gb_link_reserve(link, size), &record->head, sizeof record->head);
    memcpy(stpcpy(rest, name) + 1, target, strlen(target) + 1);
    gb_link_commit(link, kind, 0, size);
}

bool gb_fs_take(const gb_frame *frame, gb_fs_record *record)
{
    if (frame->size < sizeof record->head + 2 || frame->data[frame->size - 1])
        return false;
    const char *last = frame->data + frame->size - 1;
    memcpy(&record->head, frame->data, sizeof record->head);
    record->name = frame->data + sizeof record->head;
    record->target = strchr(record->name, '\0') + 1;
    return record->target <= last && strchr(record->target, '\0') == last &&
           strlen(record->name) < PATH_MAX && strlen(record->target) < PATH_MAX;
}

bool gb_fs_is_clean(const char *path)
{
    for (size_t length;; path += length + 1) {
        length = strcspn(path, "/");
        if (length > NAME_MAX || (length <= 2 && strspn(path, ".") >= length))
            return false;
        if (!path[length])
            return true;
    }
}
