/* What the broker may do for one command or process: the hosts that it answers for, the names of
 * the credentials that it adds, and the sandbox's authority for those hosts. The worker decides all
 * of it, and the keeper can only name a grant. */
#ifndef GB_WORKER_EGRESS_BROKER_GRANT_H
#define GB_WORKER_EGRESS_BROKER_GRANT_H

#include "wire/codec.h"
#include "worker/calls/call.h"

/* Start it as all zero. */
typedef struct gb_broker_grant {
    gb_broker_order order;        /* the keeper's part */
    gb_destination_list mirrored; /* among its hosts; the others are for credentials */
    gb_strings credentials;
    char tenant_id[GB_ID_SIZE], run_id[GB_ID_SIZE], call_id[GB_ID_SIZE], tool[GB_ID_SIZE];
    char *certificate, *key; /* of the authority, as PEM; NULL if there are no hosts */
} gb_broker_grant;

#define GB_AUTO_BROKER_GRANT GB_CLEANUP(gb_broker_grant_release) gb_broker_grant

/* The hosts and ports of `listed` at which the broker would add the credential. */
void gb_broker_add_hosts(const gb_strings *credential_hosts, const gb_destination_list *listed,
                         gb_destination_list *hosts);

/* For a call whose run has its sandbox, with the gb_grant bits and the credentials that it has
 * consent for, which are an array or NULL. It replaces what `grant` held. */
bool gb_broker_grant_make(const gb_run_call *call, unsigned bits, const json_t *credentials,
                          gb_broker_grant *grant, gb_error *err);
void gb_broker_grant_release(gb_broker_grant *grant);

/* A process outlives its call, so its grant is stored until the sandbox expires. One with no hosts
 * needs no storing. It replaces one of the same id. */
bool gb_broker_grant_store(gb_db *db, const gb_handle *sandbox, const gb_broker_grant *grant,
                           gb_error *err);
bool gb_broker_grant_load(gb_db *db, const gb_handle *sandbox, const char *id,
                          gb_broker_grant *grant, gb_error *err);
bool gb_broker_grants_exist(gb_db *db, const gb_handle *sandbox, bool *exist, gb_error *err);

#endif
