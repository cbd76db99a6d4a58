gb_module(images USES base)
