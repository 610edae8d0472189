#include "coordinator/cli/flags/vision_flags.hpp"

#include <algorithm>
#include <sstream>

namespace tandem::cli {
namespace {

constexpr int kMaxCacheMib = 1 << 20;
constexpr int kMaxUrlMib = 1024;
constexpr int kMaxUrlSeconds = 120;

std::vector<std::string> to_hosts(const std::string& list) {
  std::vector<std::string> hosts;
  std::istringstream input(list + ",");
  for (std::string host; std::getline(input, host, ',');) {
    const bool has_port = std::ranges::count(host, ':') == 1;
    if (host.empty() || has_port || host.find_first_of("/*[ ") != std::string::npos) {
      throw BadFlag("takes whole names or addresses without ports, such as files.lan,10.0.0.7");
    }
    hosts.push_back(host);
  }
  return hosts;
}

void add_url_flags(Flags& flags, media::FetchRules& rules) {
  flags.toggle("--vision-urls", rules.allowed, "Fetch pictures and video from public http and https URLs")
      .needs("--vision");
  flags
      .custom(
          "--vision-url-hosts", "A,B", [&rules](const std::string& list) { rules.private_hosts = to_hosts(list); },
          "Hosts that may be fetched from though their addresses are private [none]")
      .needs("--vision-urls");
  flags.mebibytes("--vision-url-mib", rules.max_bytes, kMaxUrlMib, "The largest file that is fetched [32]")
      .needs("--vision-urls");
  const auto store_timeout = [&rules](const std::string& text) {
    rules.timeout = std::chrono::seconds(to_whole(text, 1, kMaxUrlSeconds));
  };
  flags.custom("--vision-url-seconds", "N", store_timeout, "The longest that a fetch may take [10]")
      .needs("--vision-urls");
}

}  // namespace

Flag& add_residency_flag(Flags& flags, ModelOptions& options) {
  const std::vector<std::string> names{"auto", "resident", "overlay"};
  return flags.choice("--vision-residency", names,
                      "overlay keeps the tower in host memory between pictures [auto: if memory is short]",
                      [names, &cluster = options.cluster](std::size_t index) {
                        cluster.model.whole_tower = names[index] == "resident";
                        cluster.memory.arrangement.tower_on_host = names[index] == "overlay";
                      });
}

void add_vision_flags(Flags& flags, ServeOptions& options) {
  media::Settings& settings = options.media;
  int& vision_cells = options.cluster.model.vision_cells;
  flags.group("Vision");
  const auto store_limit = [&settings](const std::string& text) {
    settings.max_tokens = std::min(static_cast<int>(to_whole(text, 1, kMaxTokens)), media::kMostPictureTokens);
  };
  flags.toggle(
      "--vision", [&] { vision_cells = settings.max_tokens; }, "Load the vision tower, to see pictures and video");
  flags
      .text("--mmproj", "FILE", options.cluster.model.mmproj_path,
            "A GGUF file with the vision tower [the model's own, or mmproj*.gguf beside it]")
      .needs("--vision");
  flags
      .custom("--vision-max-tokens", "N", store_limit,
              "Scale a picture down to this many tokens of 32 x 32 pixels; none gets more than 16384 [4096]")
      .needs("--vision");
  flags.mebibytes("--vision-cache-mib", settings.cache_bytes, kMaxCacheMib, "Host memory for decoded pictures [1024]")
      .needs("--vision");
  add_residency_flag(flags, options).needs("--vision");
  add_url_flags(flags, settings.fetch);
  flags.then([&] {
    if (vision_cells > 0) vision_cells = settings.max_tokens;
  });
}

}  // namespace tandem::cli
