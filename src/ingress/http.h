/* The ingress's side of HTTP. A connection carries one request, and each reply says so in a head
 * that was checked, so that no client or proxy sends another host's request after it. */
#ifndef GB_INGRESS_HTTP_H
#define GB_INGRESS_HTTP_H

#include "egress/head.h"
#include "wire/ingress.h"

typedef enum gb_refusal {
    GB_REFUSAL_NONE,
    GB_REFUSAL_MALFORMED,
    GB_REFUSAL_TOO_LARGE,
    GB_REFUSAL_UNKNOWN_URL,
    GB_REFUSAL_GUESSING,
    GB_REFUSAL_NOTHING_LISTENS,
    GB_REFUSAL_BAD_REPLY,
    GB_REFUSAL_UNAVAILABLE,
    GB_REFUSAL_FULL,
} gb_refusal;

const char *gb_refusal_name(gb_refusal refusal);

/* Appends a whole reply, which quotes nothing from anyone. */
void gb_refusal_write(gb_refusal refusal, gb_buffer *reply);

/* Takes PORT-SECRET from a host of gb_host_read. False unless the rest is `domain`. */
bool gb_ingress_label(const char *host, const char *domain, char label[GB_INGRESS_LABEL_SIZE]);

typedef struct gb_reply_check {
    const bool *ended; /* set once the sandbox has sent all that it will */
    bool may_switch;   /* the request was an upgrade */
    bool switched;
} gb_reply_check;

/* A screen whose context is a gb_reply_check. A head that is missing or malformed is replaced by a
 * refusal, and nothing follows that. */
gb_screening gb_screen_sandbox_reply(void *context, gb_buffer *held, gb_buffer *cleared);

#endif
