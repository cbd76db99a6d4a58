/* The path of a request, in the one form that is both matched and sent. It trusts no input. */
#ifndef GB_WORKER_EGRESS_REQUEST_PATH_H
#define GB_WORKER_EGRESS_REQUEST_PATH_H

/* For free(). It drops the query, writes unreserved characters plainly and all odd ones as escapes,
 * and resolves dot segments. NULL unless `target` starts with a slash, and for a path that a server
 * could still read as climbing, such as /a/..%2fb or /a/..;/b. */
char *gb_request_path(const char *target);

#endif
