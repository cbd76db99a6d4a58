/* Asking an executor about its images. */
#ifndef GB_WIRE_CLIENT_IMAGE_H
#define GB_WIRE_CLIENT_IMAGE_H

#include <glovebox/execution.h>

/* The name of the image that a reference such as python:3.12 stands for there. */
bool gb_executor_match_image(gb_execution *port, const char *reference, char name[GB_ID_SIZE],
                             gb_error *err);

#endif
