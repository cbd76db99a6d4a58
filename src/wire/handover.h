/* How a guest in a container gets what other mechanisms give it at its start. It connects to a
 * socket that only root can use. Once its root and its cgroup are in place, the
 * executor sends one message for each descriptor below. Each holds the uid_t to run commands as.
 * The executor reads nothing from that socket. */
#ifndef GB_WIRE_HANDOVER_H
#define GB_WIRE_HANDOVER_H

#define GB_HANDOVER_OPTION "--await-handover"
#define GB_HANDOVER_SOCKET "/handover"

enum {
    GB_HANDOVER_CHANNEL,
    GB_HANDOVER_LOG,
    GB_HANDOVER_TASK_COUNTER,
    GB_HANDOVER_COUNT,
};

#endif
