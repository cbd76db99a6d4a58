gb_module(manual USES cli config)
