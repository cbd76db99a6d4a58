/* A strict reader of HTTP/1.x heads. It trusts neither a request nor a reply. */
#ifndef GB_EGRESS_HEAD_H
#define GB_EGRESS_HEAD_H

#include "egress/screen.h"

#include <glovebox/egress.h>

#define GB_HEAD_BYTES_MAX (64 * 1024)

typedef struct gb_proxy_request {
    bool tunnel;
    char host[GB_HOST_SIZE]; /* from gb_host_read, so not always a name */
    uint16_t port;
    bool upgrade; /* it asks to switch protocols, and has no body */
    bool chunked;
    uint64_t content_length;
} gb_proxy_request;

/* The length of the head at the front, with its empty line, or 0 if that has not come within
 * GB_HEAD_BYTES_MAX. */
size_t gb_head_length(const gb_buffer *received);

/* Reads a whole head. For a plain request, `forward` gets the head to send on: its Host is the
 * URL's, it asks the server to close or to switch protocols, and it lacks the fields that were
 * meant for the proxy. */
bool gb_proxy_request_read(const char *head, size_t length, gb_proxy_request *request,
                           gb_buffer *forward);

/* The same for a request to a server, which has a path and exactly one Host. That is passed on. */
bool gb_server_request_read(const char *head, size_t length, gb_proxy_request *request,
                            gb_buffer *forward);

/* The status of a reply's whole head, or 0 if any line of it is malformed. */
unsigned gb_reply_status(const char *head, size_t length);

/* A screen for the reply to a plain request, which tells the client not to reuse the connection.
 * `switched` is NULL unless the request was an upgrade. Then it is a bool, which a 101 sets. */
gb_screening gb_screen_reply(void *switched, gb_buffer *held, gb_buffer *cleared);

/* A screen for what follows an upgrade, once the reply has come. It has the same context, and
 * passes everything if the server has switched, and otherwise nothing. */
gb_screening gb_screen_upgraded(void *switched, gb_buffer *held, gb_buffer *cleared);

/* Whether the bytes are a method, or a field's name, and whether they can be a field's value. */
bool gb_is_http_token(const char *data, size_t length);
bool gb_is_http_value(const char *data, size_t length);

/* Whether a field says where a request goes or where it ends, so that only its sender may set it.
 */
bool gb_is_transfer_field(const char *name);

#endif
