#include "worker/fronts/e2b/dialect.h"

#include "worker/fronts/e2b/replies.h"
#include "worker/fronts/e2b/watchers.h"

#define GB_ENTRY(name) extern const gb_route gb_e2b_routes_##name[];
#include "fronts/e2b/routes.inc"
#undef GB_ENTRY

static const gb_route *const tables[] = {
#define GB_ENTRY(name) gb_e2b_routes_##name,
#include "fronts/e2b/routes.inc"
#undef GB_ENTRY
    NULL,
};

const gb_dialect gb_e2b_dialect = {
    "E2B",
    tables,
    gb_e2b_authenticate,
    gb_e2b_reply_failure,
    gb_e2b_context_free,
    gb_e2b_watchers_stop,
};
