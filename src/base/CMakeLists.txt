gb_module(base PUBLIC_API PACKAGES jansson libcrypto)
