#include "keeper/table.h"

#include "base/error.h"

#include <string.h>

gb_process *gb_table_find(const gb_table *table, const char *id)
{
    gb_process *process = *id ? table->oldest : NULL;
    while (process && strcmp(process->info.id, id) != 0)
        process = process->next;
    return process;
}

gb_process *gb_table_find_job(const gb_table *table, uint32_t job)
{
    gb_process *process = table->oldest;
    while (process && (process->job != job || process->state >= GB_PROCESS_GONE))
        process = process->next;
    return process;
}

gb_process *gb_table_running_command(const gb_table *table)
{
    gb_process *process = table->oldest;
    while (process && (!gb_process_is_command(process) || process->state >= GB_PROCESS_GONE))
        process = process->next;
    return process;
}

static bool may_forget(const gb_process *process)
{
    return process->state == GB_PROCESS_ENDED && !process->clients &&
           !process->grant.decisions.length;
}

static void forget(gb_process **link)
{
    gb_process *process = *link;
    *link = process->next;
    gb_process_free(process);
}

bool gb_table_admit(gb_table *table, gb_error *err)
{
    size_t running = 0, kept = 0;
    gb_process **spare = NULL;
    for (gb_process **link = &table->oldest; *link; link = &(*link)->next)
        if (!gb_process_is_command(*link)) {
            kept++;
            running += (*link)->state != GB_PROCESS_ENDED;
            if (!spare && may_forget(*link))
                spare = link;
        }
    if (running >= GB_PROCESSES_MAX)
        return GB_FAIL(err, GB_QUOTA_EXCEEDED,
                       "%d processes run in this sandbox, which is the most: end one first",
                       GB_PROCESSES_MAX);
    if (kept >= GB_PROCESSES_KEPT_MAX && !spare)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "%d processes of this sandbox are still being read: try again",
                       GB_PROCESSES_KEPT_MAX);
    if (kept >= GB_PROCESSES_KEPT_MAX)
        forget(spare);
    return true;
}

void gb_table_add(gb_table *table, gb_process *process)
{
    gb_process **link = &table->oldest;
    while (*link)
        link = &(*link)->next;
    *link = process;
}

static size_t weight_within(const gb_table *table, size_t share)
{
    size_t weight = 0;
    for (const gb_process *process = table->oldest; process; process = process->next)
        if (!gb_process_is_command(process))
            weight += GB_MIN(gb_output_weight(&process->output), share);
    return weight;
}

void gb_table_tidy(gb_table *table)
{
    for (gb_process **link = &table->oldest; *link;)
        if (gb_process_is_command(*link) && may_forget(*link)) {
            forget(link);
        } else {
            gb_process_make_room(*link);
            link = &(*link)->next;
        }
    /* The largest give way, so a quiet process keeps all of its output. */
    size_t share = GB_PROCESS_OUTPUT_BYTES;
    while (weight_within(table, share) > GB_SANDBOX_OUTPUT_BYTES)
        share -= share / 16;
    for (gb_process *process = table->oldest; share < GB_PROCESS_OUTPUT_BYTES && process;
         process = process->next)
        gb_output_trim(&process->output, share, process->unread_from);
}
