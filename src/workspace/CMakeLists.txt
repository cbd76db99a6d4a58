gb_module(workspace PUBLIC_API USES ports)
