gb_module(ports PUBLIC_API USES base)
