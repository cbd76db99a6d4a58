/* The archives that COPY steps unpack. Each is an artifact of its tenant, known by a hash that the
 * client computes, and only a build's sandbox looks inside. It arrives at a signed URL, with no
 * key.
 */
#ifndef GB_WORKER_OPERATIONS_TEMPLATES_UPLOADS_H
#define GB_WORKER_OPERATIONS_TEMPLATES_UPLOADS_H

#include "artifacts/catalog/catalog.h"
#include "worker/operations/templates/catalog.h"

/* The query of an upload's URL. */
extern const gb_field gb_upload_permit_fields[];

/* `template` is the principal's. `query` is for free(), and allows one upload within an hour. */
bool gb_upload_permit(gb_worker *worker, const gb_principal *principal, const gb_template *template,
                      const char *hash, bool *present, char **query, gb_error *err);

/* Checks a validated query, and gives the principal that it was made for. */
bool gb_upload_authenticate(gb_worker *worker, const char *template_id, const char *hash,
                            const json_t *query, gb_principal *principal, gb_error *err);

typedef struct gb_upload gb_upload;

/* Uses up a query that has passed that check. `size_bytes` is 0 if it is unknown. */
bool gb_upload_open(gb_worker *worker, const gb_principal *principal, const char *hash,
                    const json_t *query, uint64_t size_bytes, gb_upload **upload, gb_error *err);
bool gb_upload_write(gb_upload *upload, const char *data, size_t size, gb_error *err);
bool gb_upload_commit(gb_upload *upload, gb_error *err);
void gb_upload_free(gb_upload *upload);

/* The latest with that hash, or GB_NOT_FOUND. */
bool gb_upload_find(gb_worker *worker, const char *tenant_id, const char *hash,
                    gb_artifact *artifact, gb_error *err);

bool gb_uploads_expire(gb_db *db, gb_error *err);

#endif
