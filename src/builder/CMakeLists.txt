gb_module(builder USES base images ports process)
