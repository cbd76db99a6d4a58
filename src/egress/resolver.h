/* The system's resolver, with a deadline. getaddrinfo cannot be interrupted, so each lookup has a
 * thread that its caller may leave behind, and a gb_resolver bounds how many there are. Answers are
 * not trusted. Safe with threads. */
#ifndef GB_EGRESS_RESOLVER_H
#define GB_EGRESS_RESOLVER_H

#include "base/memory.h"
#include "egress/reason.h"
#include "egress/thread.h"

#include <glovebox/cancel.h>
#include <netdb.h>

typedef struct gb_resolver gb_resolver;

gb_resolver *gb_resolver_new(void);

/* The same, with its threads from a crew. */
gb_resolver *gb_resolver_new_in(gb_crew *crew);

/* Does not wait for lookups that were left behind. */
void gb_resolver_free(gb_resolver *resolver);
GB_DEFINE_AUTO(gb_resolver)

/* GB_REASON_ALLOWED with every address, for freeaddrinfo, or the reason why not. */
gb_reason gb_resolver_ask(gb_resolver *resolver, const char *host, uint16_t port,
                          const gb_cancel *cancel, struct addrinfo **found);

#endif
