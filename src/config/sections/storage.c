#include "config/key.h"

static const gb_key keys[] = {
    {"database.url_file", GB_KEY_PATH, GB_FIELD(storage.database_url_file)},
};

const gb_section gb_storage_section = {keys, GB_COUNT(keys), NULL};
