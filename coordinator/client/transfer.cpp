#include "coordinator/client/transfer.hpp"

#include <curl/curl.h>

#include <exception>
#include <memory>

#include "common/error.hpp"

namespace tandem::client {
namespace {

constexpr long kConnectSeconds = 10;

/// libcurl's callbacks. It carries an exception past libcurl's C frames.
struct Receiver {
  static std::size_t receive(char* data, std::size_t /*one*/, std::size_t size, void* pointer) {
    auto& self = *static_cast<Receiver*>(pointer);
    try {
      if (self.request.sink && self.status() == 200) {
        self.request.sink({data, size});
      } else {
        self.body.append(data, size);
      }
      return size;
    } catch (...) {
      self.failure = std::current_exception();
      return 0;
    }
  }

  static int progress(void* pointer, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    const Transfer& request = static_cast<Receiver*>(pointer)->request;
    return request.cancelled && request.cancelled() ? 1 : 0;
  }

  [[nodiscard]] int status() const {
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return static_cast<int>(status);
  }

  CURL* curl;
  const Transfer& request;
  std::string body{};
  std::exception_ptr failure{};
};

bool is_loopback(const std::string& url) {
  return url.starts_with("http://127.") || url.starts_with("http://localhost:") || url.starts_with("http://[::1]");
}

}  // namespace

Answer transfer(const Transfer& request) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(), curl_easy_cleanup);
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  if (!handle || !headers) throw Error("libcurl could not start");
  if (!request.api_key.empty()) curl_slist_append(headers.get(), ("Authorization: Bearer " + request.api_key).c_str());

  CURL* curl = handle.get();
  Receiver receiver{curl, request};
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, static_cast<long>(request.timeout.count()));
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Receiver::receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &receiver);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, Receiver::progress);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &receiver);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  if (request.direct || is_loopback(request.url)) curl_easy_setopt(curl, CURLOPT_PROXY, "");
  if (!request.json.empty()) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.json.c_str());

  const CURLcode code = curl_easy_perform(curl);
  if (receiver.failure) std::rethrow_exception(receiver.failure);
  if (code == CURLE_ABORTED_BY_CALLBACK) return {};
  if (code != CURLE_OK) throw Error(request.url + ": " + curl_easy_strerror(code));
  return {receiver.status(), std::move(receiver.body)};
}

}  // namespace tandem::client
