gb_module(keeper USES confine egress wire workspace)
gb_program(glovebox-keeper keeper)
