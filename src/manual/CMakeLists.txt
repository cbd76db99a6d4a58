gb_module(manual USES ports config cli)
