#pragma once

#include <cstdio>

#include "cli/hub/cache.h"
#include "cli/hub/client.h"

namespace conclave::hub {

// Puts the named files of `listing` into the commit's snapshot, fetching and checking those that the cache lacks.
void download_files(Client& client, const Cache& cache, const std::string& commit, const Listing& listing,
                    const Names& names, std::FILE* log);

}  // namespace conclave::hub
