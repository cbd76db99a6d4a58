#ifndef GB_GUEST_REAL_IDS_VARIABLE_H
#define GB_GUEST_REAL_IDS_VARIABLE_H

/* Holds USER:GROUP, as numbers, for the library beside this file. */
#define GB_REAL_IDS_VARIABLE "GLOVEBOX_REAL_IDS"

#endif
