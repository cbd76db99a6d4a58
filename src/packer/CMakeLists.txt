gb_module(packer USES confine wire PACKAGES libzstd)
gb_program(glovebox-packer packer)
