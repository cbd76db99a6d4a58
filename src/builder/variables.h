/* Which of an imported image's ENV reaches its commands. */
#ifndef GB_BUILDER_VARIABLES_H
#define GB_BUILDER_VARIABLES_H

#include "base/strings.h"

/* Says on stderr what it leaves out. PATH is checked against the furnished tree "root". */
void gb_vet_variables(const gb_strings *given, gb_strings *kept);

#endif
