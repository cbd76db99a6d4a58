#include "config/key.h"

static const gb_key keys[] = {
    {"listen", GB_KEY_STRINGS, GB_FIELD(worker.listen), .initial = GB_DEFAULT_LISTEN},
};

const gb_section gb_worker_section = {keys, GB_COUNT(keys), NULL};
