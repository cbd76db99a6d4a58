gb_module(door USES config confine tls wire)
gb_program(glovebox-door door)
