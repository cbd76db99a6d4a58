/* Telling what a file holds, from its name and its first bytes. No format is parsed. */
#ifndef GB_WORKER_COMMON_MEDIA_H
#define GB_WORKER_COMMON_MEDIA_H

#include "base/buffer.h"

#include <jansson.h>

#define GB_SIGNATURE_BYTES 12
#define GB_PICTURE_BYTES_MAX (3 << 20) /* encoded, it stays under the 5 MB that models take */

/* The media type that the name's extension stands for, or `otherwise`. */
const char *gb_media_type_of_name(const char *name, const char *otherwise);

/* The media type of a PNG, a JPEG, a GIF or a WebP, which models can see. NULL for all else. */
const char *gb_picture_type(const char *start, size_t size);

/* Whether a file that starts like this is no text in any encoding that keeps ASCII as it is. */
bool gb_is_binary(const char *start, size_t size);

/* Appends {"mimeType", "data"} to the array, if the bytes are a picture of at most that size. */
bool gb_pictures_add(json_t *pictures, const gb_buffer *data);

/* The same for a value that should be a string of base64. */
bool gb_pictures_add_encoded(json_t *pictures, const json_t *encoded);

#endif
