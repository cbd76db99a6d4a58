#include "execd/scratch.h"

#include "base/fd.h"
#include "base/id.h"

#define SPARE_BYTES (256 << 20) /* for the kernel's own state, and the keeper's */
#define INODES 64

bool gb_scratch_volume_new(const gb_host *host, const gb_limits *limits, uid_t owner,
                           gb_scratch_volume **scratch, gb_error *err)
{
    gb_limits least = {.workspace_bytes = limits->memory_bytes + SPARE_BYTES, .inodes_max = INODES};
    const gb_limits *usual = &host->config->limits;
    bool template_suits =
        usual->workspace_bytes >= least.workspace_bytes && usual->inodes_max >= least.inodes_max;
    char name[GB_ID_SIZE];
    gb_new_id(name);
    *scratch = gb_alloc(sizeof **scratch);
    (*scratch)->references = 1;
    (*scratch)->disk = GB_NO_DISK;
    if (gb_disk_create(host->state, name, template_suits ? usual : &least, &host->volume,
                       &(gb_identity){.user = owner}, &(*scratch)->disk, err))
        return true;
    gb_scratch_volume_release(scratch);
    return false;
}

gb_scratch_volume *gb_scratch_volume_share(gb_scratch_volume *scratch)
{
    if (scratch)
        scratch->references++;
    return scratch;
}

void gb_scratch_volume_release(gb_scratch_volume **scratch)
{
    gb_scratch_volume *self = GB_TAKE(*scratch);
    if (!self || --self->references)
        return;
    /* If a runtime still has a file open, the kernel frees it all when that runtime ends. */
    gb_disk_erase(&self->disk, &(gb_error){0});
    gb_disk_abandon(&self->disk);
    free(self);
}
