gb_module(cgroup USES base wire)
