gb_module(proxy USES confine egress)
gb_program(glovebox-proxy proxy)
