gb_module(cli USES base confine process ports images db config PACKAGES libcurl)
gb_registry(cli verbs)
gb_program(glovebox cli)
