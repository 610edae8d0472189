#pragma once

#include <string_view>

namespace tandem::api {

/// Logs that something in a request has no effect, such as ("field", "dry_base"), the first time that a client sends
/// it. Such a request is still served, since clients send much that is meant for other servers. Any thread may call it.
void log_no_effect(std::string_view kind, std::string_view name);

}  // namespace tandem::api
