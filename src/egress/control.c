#include "egress/control.h"

#include <string.h>

#define IS_TEXT(field) is_text(field, sizeof(field))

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
           (report->kind == GB_PROXY_DECISION && allowed <= 1 && IS_TEXT(decision->host) &&
            IS_TEXT(decision->address) && IS_TEXT(decision->reason));
}
