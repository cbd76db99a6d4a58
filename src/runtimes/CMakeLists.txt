gb_module(runtimes USES config process)
