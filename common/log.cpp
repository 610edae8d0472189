#include "common/log.hpp"

#include <fmt/chrono.h>
#include <spdlog/cfg/helpers.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <nlohmann/json.hpp>

namespace tandem {
namespace {

std::atomic<bool> is_json = false;

class JsonFormatter final : public spdlog::formatter {
 public:
  void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& out) override {
    const auto view = [](spdlog::string_view_t text) { return std::string_view(text.data(), text.size()); };
    out.append(json_log_line(entry.time, view(spdlog::level::to_string_view(entry.level)), view(entry.logger_name),
                             view(entry.payload)));
    out.push_back('\n');
  }

  [[nodiscard]] std::unique_ptr<formatter> clone() const override { return std::make_unique<JsonFormatter>(); }
};

std::string to_json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

void set_up_logging(std::string_view process) {
  auto sink = std::make_shared<spdlog::sinks::stderr_color_sink_mt>();
  spdlog::set_default_logger(std::make_shared<spdlog::logger>(std::string(process), std::move(sink)));
  spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ [%n] %v");
  if (const char* level = std::getenv("TANDEM_LOG")) spdlog::cfg::helpers::load_levels(level);
}

void log_as_json() {
  spdlog::set_formatter(std::make_unique<JsonFormatter>());
  is_json = true;
}

bool logs_as_json() { return is_json; }

std::string json_log_line(std::chrono::system_clock::time_point time, std::string_view level, std::string_view process,
                          std::string_view message) {
  using namespace std::chrono;
  return fmt::format(R"({{"time":"{:%FT%T}.{:03}Z","level":{},"process":{},"message":{}}})",
                     fmt::gmtime(system_clock::to_time_t(time)),
                     duration_cast<milliseconds>(time.time_since_epoch()).count() % 1000, to_json_string(level),
                     to_json_string(process), to_json_string(message));
}

}  // namespace tandem
