/* The secret behind `database.url_file`, for the programs that open the database. */
#ifndef GB_CONFIG_DATABASE_URL_H
#define GB_CONFIG_DATABASE_URL_H

#include "config/config.h"

/* Gives a string for free(), or NULL if the key is unset. Only root may be able to read it. */
bool gb_read_database_url(const gb_config *config, char **url, gb_error *err);

#endif
