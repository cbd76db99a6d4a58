/* A cancellation token. Once fired it stays fired. Safe to use from several threads. */
#ifndef GLOVEBOX_CANCEL_H
#define GLOVEBOX_CANCEL_H

#include <glovebox/error.h>

typedef struct gb_cancel gb_cancel;

GB_API bool gb_cancel_new(gb_cancel **cancel, gb_error *err);
GB_API void gb_cancel_free(gb_cancel *cancel);

/* Safe in a signal handler. */
GB_API void gb_cancel_fire(gb_cancel *cancel);

/* Also fires when the peer of `socket` hangs up. The socket must outlive the token. */
GB_API bool gb_cancel_on_hangup(gb_cancel *cancel, int socket, gb_error *err);

/* False for NULL. */
GB_API bool gb_cancel_fired(const gb_cancel *cancel);

/* A descriptor that polls readable once the token has fired, or -1 for NULL. Do not read it. */
GB_API int gb_cancel_fd(const gb_cancel *cancel);

#endif
