/* The internal protocol, between a client of the executor and the executor or one of its keepers.
 *
 * A connection carries one operation. Its first frame is a REQUEST, {"protocol", "op", ...}, and
 * that is all that root reads. For `execute`, `files` and `processes` the executor checks the
 * handle and passes the socket to the sandbox's keeper. An ERROR frame can end any operation at any
 * point. What a release adds is a feature, which a peer names before the other relies on it.
 *
 *   provision {spec}            REPLY {handle, vouch_ms, features}
 *   destroy   {handle}          REPLY {}
 *   vouch     {current, stale}  REPLY {gone}, all lists of environment ids
 *   image     {name}            REPLY {digest}
 *   status    {}                REPLY, as status.h describes
 *   execute   {handle}          TURN {features}, in order of arrival. Only then does the client
 *                               send the command, as a REQUEST, so it knows whether the command can
 *                               have started. STARTED if it asked; it is attached, with DECISION
 *                               and BRIDGE too.
 *   files     {handle}          The client goes on with a REQUEST {"op", "path", ...}:
 *       resolve, describe       REPLY
 *       list                    an ITEM for each entry, REPLY
 *       read                    REPLY, DATA..., REPLY
 *       write                   REPLY; the client's DATA... and END; REPLY
 *   processes {handle}          The client goes on with a REQUEST {"op", ...}:
 *       start                   REPLY {process}; with "attach", it is then attached
 *       attach                  REPLY {process, cursor, dropped_bytes}; it is attached
 *       write                   REPLY {process}; input; ACK; REPLY {byte_count, ended}
 *       read                    STDOUT and STDERR; a result, with {process, cursor, dropped_bytes}
 *       list                    an ITEM for each process, REPLY
 *       interrupt               REPLY; reads end, and attached clients are detached
 *       connect                 REPLY; DATA and END in both directions, as pump.h describes
 *       fs, fs_write            the same, to the guest's file service (fs.h); the second may write
 *       accept                  REPLY; once a connection waits for the broker, ITEM {id}, and then
 *                               as for connect
 *       decisions               REPLY; batches of DECISION and END, each answered by ACK; REPLY
 *
 * Input is DATA within the keeper's CREDIT, END, RESIZE, SIGNAL and CANCEL. An attached client may
 * send input, and gets STDOUT and STDERR until the process ends, and then a result. A result is an
 * ITEM for each change, any TAIL, and a REPLY. If that says "confirm", the keeper counts it as
 * delivered only at the client's ACK, and otherwise reports its changes and events again. */
#ifndef GB_WIRE_PROTOCOL_H
#define GB_WIRE_PROTOCOL_H

#include "wire/link.h"

#include <glovebox/error.h>
#include <jansson.h>

#define GB_PROTOCOL_VERSION 1
#define GB_PROTOCOL_NAME "glovebox/1" /* in a TLS handshake; it ends in the version */
#define GB_DEFAULT_BRIDGE_SOCKET "/run/glovebox/bridge.sock"
#define GB_PROTOCOL_FRAME_MAX (8 * 1024 * 1024) /* the largest argv, with every byte escaped */

enum {
    GB_WIRE_REQUEST = 1,
    GB_WIRE_REPLY,
    GB_WIRE_ERROR,
    GB_WIRE_ITEM,
    GB_WIRE_DATA, /* a file's bytes, or a command's stdin */
    GB_WIRE_END,  /* of DATA */
    GB_WIRE_TURN,
    GB_WIRE_STDOUT,
    GB_WIRE_STDERR,
    GB_WIRE_CREDIT, /* a number: so many more bytes of stdin may be sent */
    GB_WIRE_CANCEL,
    GB_WIRE_DECISION, /* of the proxy */
    GB_WIRE_BRIDGE,   /* a request's line from the keeper, and its reply from the client */
    GB_WIRE_HOLD,
    GB_WIRE_STARTED,
    GB_WIRE_ACK,
    GB_WIRE_ABANDON, /* CANCEL, from a client that will deliver no result */
    GB_WIRE_RESIZE,  /* a number: GB_TERMINAL_SIZE */
    GB_WIRE_SIGNAL,  /* a number */
    GB_WIRE_TAIL,    /* its stream is a gb_stream */
    GB_WIRE_REPORT,  /* the next bytes of a cell's */
};

/* The operation `processes`, confirmed results, and the newer fields of a command. */
#define GB_FEATURE_PROCESSES "processes"

/* A spec's root, and a command's user and absolute directory. */
#define GB_FEATURE_ROOT "root"

/* A command can be a cell. Its result then has "began_context" and "context_lives". */
#define GB_FEATURE_CELLS "cells"

/* A grant that stays open between commands. */
#define GB_FEATURE_RUN_GRANT "run_grant"

/* This release's, as a list of names. */
json_t *gb_wire_features(void);
bool gb_wire_has_feature(const json_t *features, const char *name);

/* Queues a JSON frame, and takes the reference. */
void gb_wire_put(gb_link *link, uint8_t kind, json_t *message);
void gb_wire_put_error(gb_link *link, const gb_error *error);

/* Reads a frame that should be JSON of the given kind. An ERROR frame fails as it says, and any
 * other frame with GB_INTERNAL. */
bool gb_wire_open(const gb_frame *frame, uint8_t kind, json_t **message, gb_error *err);

/* Waits for a frame. Silence or a hang-up is GB_EXECUTION_UNAVAILABLE. */
bool gb_wire_await(gb_link *link, int64_t deadline, gb_frame *frame, gb_error *err);

/* Both of the above. */
bool gb_wire_expect(gb_link *link, uint8_t kind, int64_t deadline, json_t **message, gb_error *err);

#endif
