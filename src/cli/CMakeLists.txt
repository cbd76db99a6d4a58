gb_module(cli USES base confine process ports workspace tls egress images builder mcp db config runtimes
          PACKAGES libcurl)
gb_registry(cli verbs)
gb_program(glovebox cli)
