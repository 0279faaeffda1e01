conclave_library(server . conclave_runtime conclave_httplib spdlog::spdlog)
