/* An artifact's digests, of the whole and of each block, taken as its bytes pass. Each costs more
 * than moving the bytes does, so beyond the first block a thread takes that of the whole. */
#ifndef GB_ARTIFACTS_STORE_CHECKSUMS_H
#define GB_ARTIFACTS_STORE_CHECKSUMS_H

#include "artifacts/store/store.h"

typedef struct gb_checksums gb_checksums;

gb_checksums *gb_checksums_new(void);
void gb_checksums_add(gb_checksums *checksums, const char *data, size_t size);

/* Once, after the last bytes. */
void gb_checksums_finish(gb_checksums *checksums, char whole[GB_SHA256_SIZE]);

/* After that: every block's digest, joined. */
const char *gb_checksums_blocks(const gb_checksums *checksums);

void gb_checksums_free(gb_checksums *checksums);

#endif
