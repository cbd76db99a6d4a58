#include "worker/egress/header_lines.h"

#include "base/memory.h"

#include <string.h>

void gb_header_lines_add(struct curl_slist **lines, const char *prefix, const char *value)
{
    GB_AUTO_FREE char *line = gb_format("%s%s", prefix, value);
    *lines = curl_slist_append(*lines, line);
    explicit_bzero(line, strlen(line));
    if (!*lines)
        abort();
}

void gb_header_lines_free(struct curl_slist *lines)
{
    for (struct curl_slist *line = lines; line; line = line->next)
        explicit_bzero(line->data, strlen(line->data));
    curl_slist_free_all(lines);
}
