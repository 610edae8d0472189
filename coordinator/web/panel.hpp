// The routes that the web panel adds to the API.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/http/server.hpp"
#include "coordinator/agents/setup.hpp"

namespace tandem::web {

/// Adds / and /panel/*, which say nothing about this server, and /ranks/R/metrics, which relays a worker's metrics,
/// since a browser may reach no other port. `metrics_urls` gives the workers' addresses by rank.
void add_panel(http::Site& site, std::function<std::vector<std::string>()> metrics_urls);

/// Adds POST /agents, which gives each coding agent's command for this server under the body's `url`, since only a
/// client knows how it reaches the server. `facts` must be filled in before a request passes the site's gate.
void add_agent_settings(http::Site& site, const agents::ServerFacts& facts);

}  // namespace tandem::web
