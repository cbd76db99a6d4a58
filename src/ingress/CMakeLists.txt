gb_module(ingress USES config confine egress tls wire)
gb_program(glovebox-ingress ingress)
