gb_module(wire PUBLIC_API USES ports tls)
