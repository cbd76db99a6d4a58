/* What the catalogue's files share: its state, and the steps of a row's life.
 *
 *   writing -> stored -> deleting -> gone        writing -> deleting -> gone
 *
 * Every change to a tenant's usage or to a stored row holds that tenant's lock. */
#ifndef GB_ARTIFACTS_CATALOG_LEDGER_H
#define GB_ARTIFACTS_CATALOG_LEDGER_H

#include "artifacts/catalog/catalog.h"

/* The condition for a visible row, where $1 is the time. */
#define GB_IS_LIVE "state = 'stored' AND (expires_at IS NULL OR expires_at > $1)"

struct gb_artifacts {
    gb_db *db;
    gb_artifact_store *store;
    gb_artifact_policy policy;
    char catalog_id[GB_ID_SIZE];
    atomic_bool enrolled;
    atomic_uint_fast64_t deleted_count[GB_DELETION_CAUSES], deleted_bytes[GB_DELETION_CAUSES];
};

bool gb_ledger_transact(gb_artifacts *artifacts, const char *tenant_id, gb_durability durability,
                        bool (*work)(gb_db *tx, void *context, gb_error *err), void *context,
                        gb_error *err);

/* Adds to a tenant's usage, or fails with GB_QUOTA_EXCEEDED. */
bool gb_ledger_charge(const gb_artifacts *artifacts, gb_db *tx, const char *tenant_id,
                      uint64_t bytes, gb_error *err);

typedef struct gb_retirement {
    const char *tenant_id, *artifact_id;
    gb_deletion_cause cause; /* GB_DELETED_ABANDONED retires a writing row, the rest a stored one */
    int64_t due_by;          /* if set, only a row that expires by then */
} gb_retirement;

/* Hides a row and gives its bytes back to the tenant. A row that does not match is left alone. */
bool gb_ledger_retire(gb_artifacts *artifacts, const gb_retirement *retirement, gb_error *err);

/* Deletes a retired artifact's object, then its row. */
bool gb_ledger_purge(gb_artifacts *artifacts, const char *tenant_id, const char *artifact_id,
                     gb_error *err);

#endif
