#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace tandem::hub {

/// Serves any repository name on a loopback port, with the same files. It lists two files to a page.
class MockHub {
 public:
  struct File {
    std::string contents;
    std::string hash;
    std::uint64_t announced_size = contents.size();
  };

  struct State {
    std::string commit = std::string(40, 'a');
    std::map<std::string, File> files;
    std::string required_token;
    std::string redirect_files_to;  ///< Another hub's URL.
    bool ignores_ranges = false;
    int transfers_to_break = 0;  ///< Each ends halfway.
    /// A request that holds the key is refused once with a 429 and these headers.
    std::map<std::string, std::string> rate_limits;

    std::vector<std::string> requests;  ///< Each one's line and headers.
  };

  MockHub();
  MockHub(const MockHub&) = delete;
  MockHub& operator=(const MockHub&) = delete;
  ~MockHub();

  [[nodiscard]] const std::string& url() const { return url_; }
  void change(const std::function<void(State&)>& edit);
  /// How many requests so far held this text.
  int count(const std::string& text);

 private:
  void serve();
  std::string answer(const std::string& request);
  [[nodiscard]] std::string answer_listing(std::size_t first) const;
  std::string answer_file(const std::string& path, const std::string& request);

  int listener_;
  std::string url_;
  std::mutex mutex_;
  State state_;
  std::thread thread_;
};

}  // namespace tandem::hub
