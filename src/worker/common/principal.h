/* Who is calling, once that has been established. */
#ifndef GB_WORKER_COMMON_PRINCIPAL_H
#define GB_WORKER_COMMON_PRINCIPAL_H

#include "db/tokens.h"

typedef struct gb_principal {
    char tenant_id[GB_ID_SIZE];
    char token_id[GB_ID_SIZE]; /* empty in auth_mode dev */
    unsigned scopes;
} gb_principal;

/* GB_FORBIDDEN unless the principal has one of `scopes`. 0 asks for none. */
bool gb_principal_require(const gb_principal *principal, unsigned scopes, gb_error *err);

/* The only tenant that the principal may see, or NULL for an operator, who sees all. */
const char *gb_principal_sees(const gb_principal *principal);

#endif
