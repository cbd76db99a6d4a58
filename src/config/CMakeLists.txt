gb_module(config USES base ports egress images PACKAGES yaml-0.1)
