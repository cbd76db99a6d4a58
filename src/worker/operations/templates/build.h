/* One build, from its plan to its snapshot. */
#ifndef GB_WORKER_OPERATIONS_TEMPLATES_BUILD_H
#define GB_WORKER_OPERATIONS_TEMPLATES_BUILD_H

#include "worker/operations/templates/catalog.h"

typedef struct gb_build {
    gb_worker *worker;
    gb_principal principal;
    char id[GB_ID_SIZE], name[GB_TEMPLATE_WORD_MAX + 1];
    json_t *plan, *limits;
    gb_cancel *cancel;

    /* How far it came. */
    char run_id[GB_ID_SIZE];
    char step[24]; /* "base", a step's number from 1, or "finalize" */
} gb_build;

/* The build is ready if this succeeds. Either way its run has ended. */
bool gb_build_carry_out(gb_build *build, gb_error *err);

#endif
