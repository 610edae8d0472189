// The routes that the web panel adds to the API.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/http/server.hpp"

namespace tandem::web {

/// Adds / and /panel/*, which say nothing about this server, and /ranks/R/metrics, which relays a worker's metrics,
/// since a browser may reach no other port. `metrics_urls` gives the workers' addresses by rank.
void add_panel(http::Site& site, std::function<std::vector<std::string>()> metrics_urls);

}  // namespace tandem::web
