gb_module(config USES base ports PACKAGES yaml-0.1)
if(TARGET gb_egress)
    target_link_libraries(gb_config PUBLIC gb_egress)
endif()
