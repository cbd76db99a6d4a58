gb_module(builder USES base config images ports process PACKAGES libarchive)
