// Tells the requests of other sites' web pages from those of programs and of the server's own pages.
#pragma once

#include "common/http/message.hpp"

namespace tandem::http {

/// A site can point its own name at this machine, so a page counts as the server's own only under an IP address or
/// `localhost`. Desktop apps that are built on a browser engine count as programs.
bool is_from_foreign_page(const Request& request);

/// Whether its origin is one that only the web view of an installed app has.
bool is_from_desktop_app(const Request& request);

}  // namespace tandem::http
