/* Routes that leave HTTP behind for the frames of wire/link.h. Such a route names its protocol in
 * `upgrade`, and its handler runs only for a GET that asks for it. */
#ifndef GB_WORKER_FRONTS_HTTP_UPGRADE_H
#define GB_WORKER_FRONTS_HTTP_UPGRADE_H

#include "wire/link.h"
#include "worker/fronts/http/route.h"

/* Answers 101 and gives the link, which stays the request's. The handler then serves it on its own
 * thread for as long as it likes. Until then a failure is an ordinary error reply, and afterwards
 * an ERROR frame. Once the handler has returned, the request's state is released, what the link has
 * queued is delivered, and the connection is closed.
 *
 * A handler must return when the link has ended, and when its call's token fires, as that does at
 * a stop. The token of gb_http_caller also fires at a hang-up, perhaps before the last frames have
 * been read. */
bool gb_http_upgrade(gb_http_request *request, size_t frame_max, gb_link **link, gb_error *err);

#endif
