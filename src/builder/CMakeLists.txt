gb_module(builder USES base cgroup egress images ports process PACKAGES libarchive)
