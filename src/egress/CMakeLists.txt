gb_module(egress PUBLIC_API USES base)
