gb_module(cli USES base confine process ports workspace tls wire egress images builder mcp db config runtimes
          PACKAGES libarchive gnutls libcurl libmicrohttpd)
gb_registry(cli verbs)
gb_program(glovebox cli)
