gb_module(cli USES base confine process ports workspace tls wire egress images builder mcp db config runtimes
          PACKAGES libarchive libcurl)
gb_registry(cli verbs)
gb_program(glovebox cli)
