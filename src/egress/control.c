#include "egress/control.h"

#include "base/fd.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define IS_TEXT(field) is_text(field, sizeof(field))

static bool write_list(int file, const gb_destination_list *list)
{
    return gb_write_all(file, list->items, list->count * sizeof *list->items);
}

int gb_proxy_lists_save(const gb_egress_policy *policy)
{
    const uint32_t counts[] = {(uint32_t)policy->destinations.count,
                               (uint32_t)policy->package_destinations.count};
    GB_AUTO_CLOSE int file = memfd_create("lists", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    bool saved = gb_write_all(file, counts, sizeof counts) &&
                 write_list(file, &policy->destinations) &&
                 write_list(file, &policy->package_destinations) &&
                 fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) == 0;
    return saved ? gb_take_fd(&file) : -1;
}

bool gb_proxy_lists_load(int file, gb_proxy_lists *lists, gb_egress_policy *policy)
{
    ssize_t size = pread(file, lists, sizeof *lists, 0);
    size_t count = (size_t)lists->destination_count + lists->package_count;
    if (size < 0 ||
        (size_t)size != offsetof(gb_proxy_lists, entries) + count * sizeof *lists->entries)
        return false;
    *policy = (gb_egress_policy){GB_EGRESS_ALLOWLIST,
                                 {lists->entries, lists->destination_count},
                                 {lists->entries + lists->destination_count, lists->package_count}};
    return true;
}

static bool is_text(const char *field, size_t capacity)
{
    size_t length = 0;
    while (length < capacity && field[length] >= ' ' && field[length] <= '~')
        length++;
    return length < capacity && field[length] == '\0';
}

bool gb_proxy_report_is_valid(const gb_proxy_report *report, size_t size)
{
    if (size != sizeof *report)
        return false;
    const gb_egress_decision *decision = &report->decision;
    unsigned char allowed;
    memcpy(&allowed, &decision->allowed, sizeof allowed);
    return report->kind == GB_PROXY_CLOSED ||
           ((report->kind == GB_PROXY_DECISION || report->kind == GB_PROXY_ENDED) && allowed <= 1 &&
            IS_TEXT(decision->host) && IS_TEXT(decision->address) && IS_TEXT(decision->reason));
}
