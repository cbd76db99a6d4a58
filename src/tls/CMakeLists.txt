gb_module(tls PUBLIC_API USES base PACKAGES libssl)
