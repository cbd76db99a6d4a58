# Two modules, so that libglovebox has the stores without the database.
add_subdirectory(store)
add_subdirectory(catalog)
