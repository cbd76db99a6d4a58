gb_module(artifact_store PUBLIC_API USES base PACKAGES libcurl libcrypto)
