#include "cli/copy/sink.h"

#include "base/error.h"
#include "base/fd.h"

#include <unistd.h>

bool gb_sink_finish(const gb_sink *sink, gb_error *err)
{
    return !sink->finish || sink->finish(sink->context, err);
}

void gb_sink_release(gb_sink *sink)
{
    if (sink->context)
        sink->free(GB_TAKE(sink->context));
}

char *gb_sink_name(const char *top, const char *path)
{
    return gb_format("%s%s%s", top, *top && *path ? "/" : "", path);
}

typedef struct directory {
    const gb_outputs *outputs;
    const char *top;
    gb_out_file output;
    int file; /* or -1 */
} directory;

static bool begin_entry(void *context, const gb_tree_entry *entry, gb_error *err)
{
    directory *self = context;
    gb_out_file *output = &self->output;
    GB_AUTO_FREE char *path = gb_sink_name(self->top, entry->path);
    GB_AUTO_FREE char *target =
        gb_sink_name(S_ISLNK(entry->mode) ? "" : self->top, entry->target ? entry->target : "");
    *output = (gb_out_file){.mode = entry->mode, .modified = entry->modified};
    if (!GB_SET_STRING(output->path, path) || !GB_SET_STRING(output->target, target))
        return GB_FAIL(err, GB_TOO_LARGE, "its name or its link's target is too long");
    if (S_ISDIR(entry->mode))
        return !*path || gb_outputs_step(self->outputs, GB_OUT_DIRECTORY, output, NULL, err);
    if (!entry->target)
        return gb_outputs_step(self->outputs, GB_OUT_CREATE_COPY, output, &self->file, err);
    return gb_outputs_step(self->outputs,
                           S_ISLNK(entry->mode) ? GB_OUT_SYMBOLIC_LINK : GB_OUT_HARD_LINK, output,
                           NULL, err);
}

static bool write_file(void *context, const void *data, size_t size, gb_error *err)
{
    return gb_write_all(((const directory *)context)->file, data, size) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write it");
}

static bool end_entry(void *context, gb_error *err)
{
    directory *self = context;
    if (self->file < 0)
        return true;
    if (close(gb_take_fd(&self->file)) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write it");
    return gb_outputs_step(self->outputs, GB_OUT_PLACE_COPY, &self->output, NULL, err);
}

static void free_directory(void *context)
{
    directory *self = context;
    if (self->output.step == GB_OUT_CREATE_COPY)
        gb_outputs_step(self->outputs, GB_OUT_DISCARD, &self->output, NULL, &(gb_error){0});
    gb_close(&self->file);
    free(self);
}

gb_sink gb_directory_sink(const gb_outputs *outputs, const char *top)
{
    directory *self = gb_alloc(sizeof *self);
    *self = (directory){outputs, top, {.step = GB_OUT_DISCARD}, -1};
    return (gb_sink){begin_entry, write_file, end_entry, NULL, free_directory, self};
}
