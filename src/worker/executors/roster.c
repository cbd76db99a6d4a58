#include "worker/executors/roster.h"

#include "worker/executors/cluster.h"
#include "worker/executors/local.h"

bool gb_roster_open(const gb_config *config, const gb_instance *self, gb_roster **roster,
                    gb_error *err)
{
    gb_roster *made = gb_alloc(sizeof *made);
    *made = (gb_roster){.config = config, .self = self};
    if (!(config->cluster.has_executors ? gb_cluster_roster_open(made, err)
                                        : gb_local_roster_open(made, err))) {
        gb_roster_free(made);
        return false;
    }
    *roster = made;
    return true;
}

void gb_roster_set_database(gb_roster *roster, gb_db *db)
{
    roster->db = db;
}

void gb_roster_free(gb_roster *roster)
{
    if (roster)
        roster->backend->close(roster);
    free(roster);
}

bool gb_roster_refresh(gb_roster *roster, gb_error *err)
{
    return roster->backend->refresh(roster, err);
}

bool gb_roster_resolve_image(gb_roster *roster, const char *name, char digest[GB_IMAGE_DIGEST_SIZE],
                             gb_error *err)
{
    return roster->backend->resolve_image(roster, name, digest, err);
}

bool gb_roster_match_image(gb_roster *roster, const char *reference, char name[GB_ID_SIZE],
                           gb_error *err)
{
    return roster->backend->match_image(roster, reference, name, err);
}

bool gb_roster_provision(gb_roster *roster, const gb_spec *spec,
                         char address[GB_EXECUTOR_ADDRESS_SIZE], gb_handle *handle, gb_error *err)
{
    return gb_roster_start(roster, spec, NULL, address, handle, err);
}

bool gb_roster_start(gb_roster *roster, const gb_spec *spec, const gb_starter *starter,
                     char address[GB_EXECUTOR_ADDRESS_SIZE], gb_handle *handle, gb_error *err)
{
    return roster->backend->provision(roster, spec, starter, address, handle, err);
}

bool gb_roster_destroy(gb_roster *roster, const char *address, const gb_handle *handle,
                       gb_error *err)
{
    return roster->backend->destroy(roster, address, handle, err);
}

bool gb_roster_reach(gb_roster *roster, const gb_run *run, gb_execution **port, gb_error *err)
{
    return roster->backend->reach(roster, run, port, err);
}

bool gb_roster_status(gb_roster *roster, json_t **status, gb_error *err)
{
    return roster->backend->status(roster, status, err);
}

bool gb_roster_describe(gb_roster *roster, json_t **executors, gb_error *err)
{
    return roster->backend->describe(roster, executors, err);
}

bool gb_roster_drain(gb_roster *roster, const char *address, bool drained, gb_error *err)
{
    return roster->backend->drain(roster, address, drained, err);
}

bool gb_roster_may_regain(const gb_roster *roster)
{
    return roster->backend->may_regain;
}
