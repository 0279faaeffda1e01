conclave_library(hub . conclave_formats conclave_progress CURL::libcurl OpenSSL::Crypto)
