/* Making the usual tools trust the authorities that come with a grant, besides the image's own. */
#ifndef GB_GUEST_TRUST_H
#define GB_GUEST_TRUST_H

#include "base/strings.h"

/* Writes the files, and gives the variables that name them. `authorities` is PEM. Earlier ones stay
 * in the files, for the processes that still use them. The start-up directory must exist. */
gb_strings gb_trust_add(const char *authorities, const gb_strings *environment);

#endif
