/* What a build takes from the user's files. */
#ifndef GB_BUILDER_DOCKERFILE_INPUTS_H
#define GB_BUILDER_DOCKERFILE_INPUTS_H

#include <glovebox/error.h>

typedef struct gb_build_inputs {
    char *context;             /* an absolute path */
    char *dockerfile, *ignore; /* their text, with Unix line ends and no byte order mark */
    char *login;               /* the text of --authfile, or NULL */
} gb_build_inputs;

/* `file` and `authfile` may be NULL. */
bool gb_build_inputs_read(const char *context, const char *file, const char *authfile,
                          gb_build_inputs *inputs, gb_error *err);
void gb_build_inputs_release(gb_build_inputs *inputs);

/* Mounts the context at `place`, without what is mounted below it, so that the confined root can
 * read it. */
bool gb_build_mount_context(const gb_build_inputs *inputs, const char *place, gb_error *err);

#endif
