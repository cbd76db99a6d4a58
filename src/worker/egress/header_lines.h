/* A request's headers as libcurl takes them. One may hold a secret, so no copy outlives the list.
 */
#ifndef GB_WORKER_EGRESS_HEADER_LINES_H
#define GB_WORKER_EGRESS_HEADER_LINES_H

#include <curl/curl.h>

/* Adds the line that is `prefix` followed by `value`. */
void gb_header_lines_add(struct curl_slist **lines, const char *prefix, const char *value);
void gb_header_lines_free(struct curl_slist *lines);

#endif
