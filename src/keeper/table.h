/* A sandbox's commands and processes, and the caps on how many it keeps and on their output. */
#ifndef GB_KEEPER_TABLE_H
#define GB_KEEPER_TABLE_H

#include "keeper/process.h"

typedef struct gb_table {
    gb_process *oldest;
} gb_table;

/* Each gives NULL if there is none. The second finds only one that the guest still has. */
gb_process *gb_table_find(const gb_table *table, const char *id);
gb_process *gb_table_find_job(const gb_table *table, uint32_t job);
gb_process *gb_table_running_command(const gb_table *table);

/* Whether another process may start. It forgets the oldest one that has ended, if it must. */
bool gb_table_admit(gb_table *table, gb_error *err);
void gb_table_add(gb_table *table, gb_process *process);

/* Frees the commands that are over, and keeps the output of all within the sandbox's cap. */
void gb_table_tidy(gb_table *table);

#endif
