#include "coordinator/hub/client.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <exception>
#include <memory>
#include <nlohmann/json.hpp>
#include <utility>

namespace tandem::hub {
namespace {

using Json = nlohmann::json;

// A start from the cache waits this long for a hub that does not answer.
constexpr long kListingStallSeconds = 10;
constexpr long kDownloadStallSeconds = 60;

long status_of(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

/// Hands libcurl's data to a Sink, and carries an exception past libcurl's C frames.
struct Receiver {
  static std::size_t receive(char* data, std::size_t /*one*/, std::size_t size, void* pointer) {
    auto& self = *static_cast<Receiver*>(pointer);
    try {
      self.sink((status_of(self.curl) == 206 ? self.range_start : 0) + self.received, {data, size});
      self.received += size;
      return size;
    } catch (...) {
      self.failure = std::current_exception();
      return 0;
    }
  }

  CURL* curl;
  const Client::Sink& sink;
  std::uint64_t range_start;
  std::uint64_t received = 0;
  std::exception_ptr failure{};
};

/// From the header `Link: <URL>; rel="next"`.
std::string next_page(CURL* curl) {
  curl_header* header = nullptr;
  if (curl_easy_header(curl, "Link", 0, CURLH_HEADER, -1, &header) != CURLHE_OK) return {};
  const std::string links = header->value;
  const std::size_t end = links.find(R"(>; rel="next")");
  if (end == std::string::npos) return {};
  const std::size_t begin = links.rfind('<', end) + 1;
  return links.substr(begin, end - begin);
}

std::string escape_path(const std::string& path) {
  std::string escaped;
  for (const char& letter : path) {
    const std::unique_ptr<char, decltype(&curl_free)> code(curl_easy_escape(nullptr, &letter, 1), curl_free);
    escaped += letter == '/' ? "/" : code.get();
  }
  return escaped;
}

File to_file(const Json& entry) {
  const Json& stored = entry.contains("lfs") ? entry.at("lfs") : entry;
  return {.path = entry.at("path"), .size = stored.at("size"), .hash = stored.at("oid")};
}

}  // namespace

Client::Client(Settings settings, std::string repository)
    : settings_(std::move(settings)), repository_(std::move(repository)) {}

Snapshot Client::list() const {
  const std::string api = settings_.endpoint + "/api/models/" + repository_;
  std::string next;
  const auto get_json = [&](const std::string& url) {
    std::string body;
    next = get(url, 0, kListingStallSeconds, [&](std::uint64_t /*offset*/, std::string_view bytes) { body += bytes; });
    return Json::parse(body);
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

void Client::fetch(const std::string& commit, const std::string& path, std::uint64_t offset, const Sink& sink) const {
  const std::string url = settings_.endpoint + "/" + repository_ + "/resolve/" + commit + "/" + escape_path(path);
  get(url, offset, kDownloadStallSeconds, sink);
}

std::string Client::get(const std::string& url, std::uint64_t offset, long stall_seconds, const Sink& sink) const {
  std::array<char, CURL_ERROR_SIZE> detail{};
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = handle.get();
  if (curl == nullptr) throw Error("cannot start libcurl");
  Receiver receiver{.curl = curl, .sink = sink, .range_start = offset};

  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "tandem");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, stall_seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall_seconds);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Receiver::receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &receiver);
  if (offset > 0) curl_easy_setopt(curl, CURLOPT_RANGE, (std::to_string(offset) + "-").c_str());
  if (!settings_.certificates.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings_.certificates.c_str());
  if (!settings_.token.empty()) {
    // libcurl drops credentials when a redirect changes the scheme, host or port.
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings_.token.c_str());
  }

  const CURLcode result = curl_easy_perform(curl);
  if (receiver.failure) std::rethrow_exception(receiver.failure);
  if (status_of(curl) >= 400) throw_status(status_of(curl), url);
  if (result != CURLE_OK) {
    throw TransientError("cannot read from " + settings_.endpoint + " (" +
                         (detail[0] != '\0' ? detail.data() : curl_easy_strerror(result)) +
                         "); check the network, HF_ENDPOINT and SSL_CERT_FILE");
  }
  return next_page(curl);
}

void Client::throw_status(long status, const std::string& url) const {
  const std::string answer = "HTTP " + std::to_string(status) + " for " + url;
  if (status >= 500 || status == 408 || status == 429) throw TransientError(answer + "; try again later");
  if (status != 401 && status != 403 && status != 404) throw Error(answer);
  throw Error(repository_ + " does not exist or is closed to you (" + answer + "); check the name, and " +
              (settings_.token.empty() ? "set HF_TOKEN if it is private or gated" : "that HF_TOKEN may read it"));
}

}  // namespace tandem::hub
