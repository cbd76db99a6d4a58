#include "execd/template.h"

#include "base/id.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define BLOCK_SIZE 4096
#define BLOCKS_MAX 4096 /* to look at; a filesystem that hides its holes reaches this too */
#define HASH_SEED_OFFSET (1024 + 0xec) /* s_hash_seed, in the superblock */

typedef struct block {
    off_t offset;
    char data[BLOCK_SIZE];
} block;

static bool read_blocks(int file, gb_buffer *blocks)
{
    static const char zeros[BLOCK_SIZE];
    block next = {0};
    for (size_t count = 0; count < BLOCKS_MAX; count++, next.offset += BLOCK_SIZE) {
        off_t found = lseek(file, next.offset, SEEK_DATA);
        if (found < 0)
            return errno == ENXIO;
        next.offset = found - found % BLOCK_SIZE;
        if (pread(file, next.data, BLOCK_SIZE, next.offset) != BLOCK_SIZE)
            return false;
        if (memcmp(next.data, zeros, BLOCK_SIZE) != 0)
            gb_buffer_append(blocks, &next, sizeof next);
    }
    return false;
}

void gb_volume_template_read(int file, const gb_limits *limits, gb_volume_template *template)
{
    *template = (gb_volume_template){limits->workspace_bytes, limits->inodes_max, {0}};
    if (!read_blocks(file, &template->blocks))
        gb_volume_template_release(template);
}

bool gb_volume_template_write(const gb_volume_template *template, int device)
{
    const block *blocks = (const void *)template->blocks.data;
    for (size_t i = 0; i < template->blocks.length / sizeof *blocks; i++)
        if (pwrite(device, blocks[i].data, BLOCK_SIZE, blocks[i].offset) != BLOCK_SIZE)
            return false;
    /* It orders every directory, so a shared one would show two sandboxes to be on one host. No
     * checksum covers it, and only the ballast, which is never read, can have an index by now. */
    uint32_t seed[4];
    gb_random(seed, sizeof seed);
    return pwrite(device, seed, sizeof seed, HASH_SEED_OFFSET) == sizeof seed;
}

void gb_volume_template_release(gb_volume_template *template)
{
    gb_buffer_release(&template->blocks);
    *template = (gb_volume_template){0};
}
