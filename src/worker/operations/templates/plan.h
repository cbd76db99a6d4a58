/* What a caller sends about a template: its name, and the plan of a build. */
#ifndef GB_WORKER_OPERATIONS_TEMPLATES_PLAN_H
#define GB_WORKER_OPERATIONS_TEMPLATES_PLAN_H

#include "worker/common/schema.h"

#define GB_TEMPLATE_WORD_MAX 128
#define GB_BUILD_STEPS_MAX 200
#define GB_DEFAULT_TAG "default"

typedef struct gb_template_name {
    char name[GB_TEMPLATE_WORD_MAX + 1];
    char tag[GB_TEMPLATE_WORD_MAX + 1]; /* empty if none was given */
} gb_template_name;

/* NAME or NAME:TAG. Fails with GB_BAD_REQUEST. */
bool gb_template_name_parse(const char *text, gb_template_name *name, gb_error *err);

/* For the elements of an array of tags. */
extern const gb_field gb_template_tag_field;

extern const gb_field gb_build_plan_fields[];

/* For a plan of that shape: checks what the table cannot. Fails with GB_BAD_REQUEST. */
bool gb_build_plan_check(const json_t *plan, gb_error *err);

bool gb_build_step_is(const json_t *step, const char *type);

/* An argument that is missing is empty. */
const char *gb_build_step_argument(const json_t *step, size_t index);

/* The value of an ENV step as one word of a shell script, in which variables alone are expanded.
 * For free(). */
char *gb_build_quote_value(const char *value);

#endif
