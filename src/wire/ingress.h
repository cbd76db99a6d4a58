/* Between glovebox-ingress and its worker, over a unix socket that serves nothing else.
 *
 * For each request the ingress connects and sends one DATA frame with the first label of the host
 * name, PORT-SECRET. The worker answers with a REPLY, after which the socket carries the bytes of
 * that port unframed, or with an ERROR: GB_NOT_FOUND if no such URL is open, GB_FETCH_FAILED if
 * nothing listens, and any other status if a later try may succeed. */
#ifndef GB_WIRE_INGRESS_H
#define GB_WIRE_INGRESS_H

#define GB_INGRESS_SOCKET "worker.sock"
#define GB_INGRESS_SECRET_DIGITS 32 /* of lower-case hex */
#define GB_INGRESS_LABEL_SIZE (sizeof "65535-" + GB_INGRESS_SECRET_DIGITS)

#endif
