/* What is particular to a mirror: it may have a private address, it gets few of a request's fields,
 * and its links to itself must become links to the host that it stands for. */
#ifndef GB_WORKER_EGRESS_BROKER_MIRROR_H
#define GB_WORKER_EGRESS_BROKER_MIRROR_H

#include "config/sections/egress.h"
#include "worker/egress/uplink.h"

/* A mirror, and the origin under which one client knows it, such as https://packages.example.org.
 */
typedef struct gb_mirror_view {
    gb_mirror mirror;
    char origin[GB_HOST_SIZE + sizeof "https://:65535"];
} gb_mirror_view;

/* The mirror of the client's own host comes first. All zero is empty; free() the items. */
typedef struct gb_mirror_views {
    gb_mirror_view *items;
    size_t count;
} gb_mirror_views;

/* The views of those in `mirrored`, for a client that came to `host`. None if that has no mirror.
 */
gb_mirror_views gb_mirror_views_for(const gb_mirrors *mirrors, const gb_destination_list *mirrored,
                                    const char *host, uint16_t port, bool tls);

/* As gb_uplink_connect. A private address is dialled directly, and a local one is refused. */
gb_reason gb_mirror_connect(gb_uplink *uplink, gb_resolver *resolver, const gb_mirror *mirror,
                            const gb_cancel *cancel, gb_egress_decision *decision, int *socket);

bool gb_mirror_takes_field(const char *name);

/* Adds the pairs for gb_replace that turn the mirrors' links. */
void gb_mirror_add_links(const gb_mirror_views *views, gb_strings *replacements);

/* Where the client should go for a redirect of `url`, for free(). NULL if that is in no mirror. */
char *gb_mirror_redirect(const gb_mirror_views *views, const char *url, const char *location);

#endif
