gb_module(config USES base ports egress PACKAGES yaml-0.1)
