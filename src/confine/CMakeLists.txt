gb_module(confine USES base PACKAGES libseccomp)
