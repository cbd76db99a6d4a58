/* One visitor's connection, which carries one request or one WebSocket. */
#ifndef GB_INGRESS_SESSION_H
#define GB_INGRESS_SESSION_H

#include "config/config.h"
#include "ingress/guesses.h"

#include <stdatomic.h>

typedef struct gb_visitor {
    int socket;
    unsigned source;
    atomic_int worker; /* its connection to the worker, or -1; whoever made the visitor closes it */
} gb_visitor;

/* Serves the request, unless there is a reason to refuse it. The caller then sends that. */
gb_refusal gb_visitor_serve(gb_visitor *visitor, const gb_config *config, gb_guesses *guesses);

/* Sends a refusal without waiting. */
void gb_visitor_refuse(const gb_visitor *visitor, gb_refusal refusal);

/* Waits a little for the visitor to close, since closing with unread input would reset the
 * connection and could take the reply with it. */
void gb_visitor_linger(const gb_visitor *visitor);

#endif
