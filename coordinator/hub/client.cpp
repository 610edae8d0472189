#include "coordinator/hub/client.hpp"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <tuple>
#include <utility>

namespace tandem::hub {
namespace {

using Json = nlohmann::json;

constexpr std::chrono::seconds kDownloadPatience{60};

/// From the header `Link: <URL>; rel="next"`.
std::string next_page(const std::string& links) {
  const std::size_t end = links.find(R"(>; rel="next")");
  if (end == std::string::npos) return {};
  const std::size_t begin = links.rfind('<', end) + 1;
  return links.substr(begin, end - begin);
}

/// From `Retry-After`, or else from a 429's `RateLimit: "api";r=0;t=SECONDS`. 0 if the hub names no time.
std::chrono::seconds told_pause(http::Answer& answer) {
  const std::string& limit = answer.headers["ratelimit"];
  const std::size_t at = limit.find("t=", limit.find(';'));
  if (answer.retry_after.count() > 0 || answer.status != 429 || at == std::string::npos) return answer.retry_after;
  int seconds = 0;
  std::from_chars(limit.data() + at + 2, limit.data() + limit.size(), seconds);
  return std::chrono::seconds(seconds) + std::chrono::seconds(1);  // The hub rounds down.
}

File to_file(const Json& entry) {
  const Json& stored = entry.contains("lfs") ? entry.at("lfs") : entry;
  return {.path = entry.at("path"), .size = stored.at("size"), .hash = stored.at("oid")};
}

}  // namespace

Client::Client(Settings settings, std::string repository)
    : settings_(std::move(settings)), repository_(std::move(repository)) {}

Snapshot Client::list(std::chrono::seconds timeout) const {
  const std::string api = settings_.endpoint + "/api/models/" + repository_;
  std::string next;
  const auto get_json = [&](const std::string& url) {
    http::Answer answer = get({.url = url, .timeout = timeout});
    next = next_page(answer.headers["link"]);
    return Json::parse(answer.body);
  };
  try {
    Snapshot snapshot{.commit = get_json(api + "/revision/main").at("sha")};
    check_names(snapshot);
    const std::string tree = api + "/tree/" + snapshot.commit;
    for (std::string query = "?recursive=true"; !query.empty();) {
      for (const Json& entry : get_json(tree + query)) {
        if (entry.at("type") == "file") snapshot.files.push_back(to_file(entry));
      }
      // Only the link's query is used: a mirror may pass on the address of the hub behind it.
      query = next.substr(std::min(next.find('?'), next.size()));
    }
    return snapshot;
  } catch (const Json::exception& error) {
    throw Error(settings_.endpoint + " does not answer as a Hugging Face hub (" + error.what() +
                "); check HF_ENDPOINT");
  }
}

void Client::fetch(const std::string& commit, const std::string& path, std::uint64_t offset,
                   http::Transfer::Sink sink) const {
  const std::string url = settings_.endpoint + "/" + repository_ + "/resolve/" + commit + "/" + http::escape_path(path);
  std::ignore = get({.url = url, .offset = offset, .stall_timeout = kDownloadPatience, .sink = std::move(sink)});
}

http::Answer Client::get(http::Transfer request) const {
  request.token = settings_.token;
  request.follow_redirects = true;
  http::Answer reply;
  try {
    reply = http::transfer(request);
  } catch (const http::TransferError& error) {
    throw TransientError("cannot read from " + settings_.endpoint + " (" + error.what() +
                             "); check the network, HF_ENDPOINT and SSL_CERT_FILE",
                         {}, error.cause == http::TransferError::Cause::kUnreachable);
  }
  const int status = reply.status;
  if (status < 400) return reply;
  const std::string answer = "HTTP " + std::to_string(status) + " for " + request.url;
  if (status >= 500 || status == 408 || status == 429) throw TransientError(answer, told_pause(reply));
  if (status != 401 && status != 403 && status != 404) throw Error(answer);
  throw Error(repository_ + " does not exist or is closed to you (" + answer + "); check the name, and " +
              (settings_.token.empty() ? "set HF_TOKEN if it is private or gated" : "that HF_TOKEN may read it"));
}

}  // namespace tandem::hub
