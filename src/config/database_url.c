#include "config/database_url.h"

#include "base/error.h"
#include "base/fd.h"

#include <ctype.h>
#include <fcntl.h>

#define URL_BYTES_MAX (16 * 1024)

bool gb_read_database_url(const gb_config *config, char **url, gb_error *err)
{
    const char *file = config->storage.database_url_file;
    GB_AUTO_BUFFER text = {0};
    if (file && !gb_read_file(AT_FDCWD, file, URL_BYTES_MAX, &text))
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION, "cannot read database.url_file %s", file);
    while (text.length && isspace((unsigned char)text.data[text.length - 1]))
        gb_buffer_truncate(&text, text.length - 1);
    if (file && !text.length)
        return GB_FAIL(err, GB_CONFIGURATION,
                       "database.url_file %s is empty: put a PostgreSQL connection string in it",
                       file);
    *url = file ? gb_buffer_take(&text) : NULL;
    return true;
}
