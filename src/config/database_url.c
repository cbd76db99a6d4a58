#include "config/database_url.h"

#include "config/text_file.h"

bool gb_read_database_url(const gb_config *config, char **url, gb_error *err)
{
    const char *file = config->storage.database_url_file;
    GB_AUTO_BUFFER text = {0};
    if (file && !gb_read_value_file("database.url_file", file, &text, err))
        return false;
    *url = file ? gb_buffer_take(&text) : NULL;
    return true;
}
