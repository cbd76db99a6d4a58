gb_module(process USES base)
