/* Sentences of the tools' descriptions that a front may replace with what is true for one run. */
#ifndef GB_WORKER_TOOLS_WORDING_H
#define GB_WORKER_TOOLS_WORDING_H

/* It comes last in a description. */
#define GB_ABOUT_LIFETIME                                                                          \
    " Files in /workspace last from one call to the next, and are discarded when the run "         \
    "finishes, or pauses without keep."

#endif
