gb_module(builder USES base cgroup config egress images ports process PACKAGES libarchive)
