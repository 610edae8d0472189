#include "common/log.hpp"

#include <fmt/chrono.h>
#include <spdlog/cfg/helpers.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>

#include "common/background_writer.hpp"
#include "common/os/environment.hpp"
#include "common/os/terminal.hpp"

namespace tandem {
namespace {

std::atomic<bool> is_json = false;

constexpr std::size_t kMaxBacklogBytes = 1UL << 20U;

std::string_view view(spdlog::string_view_t text) { return {text.data(), text.size()}; }

/// Spells the C0 and C1 controls and DEL as JSON does.
std::string escape_controls(std::string_view text) {
  std::string escaped;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = [&](std::size_t at) { return at < text.size() ? static_cast<unsigned char>(text[at]) : 0U; };
    const bool is_c1 = byte(i) == 0xC2 && byte(i + 1) >= 0x80 && byte(i + 1) < 0xA0;
    if (is_c1) ++i;
    if (text[i] == '\n') {
      escaped += "\\n";
    } else if (is_c1 || byte(i) < ' ' || byte(i) == 0x7F) {
      escaped += fmt::format("\\u{:04x}", byte(i));
    } else {
      escaped += text[i];
    }
  }
  return escaped;
}

class StderrSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  void move_to_background() {
    const std::scoped_lock lock(mutex_);
    const auto write = [process = spdlog::default_logger()->name()](const std::string& line, std::size_t dropped) {
      if (dropped > 0) {
        const std::string note = fmt::format("Dropped {} lines of the log, since stderr was blocked", dropped);
        write_to_stderr((is_json ? json_log_line(std::chrono::system_clock::now(), "warning", process, note) : note) +
                        '\n');
      }
      write_to_stderr(line);
    };
    if (!writer_) writer_.emplace(write, kMaxBacklogBytes);
  }

 private:
  void sink_it_(const spdlog::details::log_msg& entry) override {
    spdlog::memory_buf_t buffer;
    formatter_->format(entry, buffer);
    std::string line = escape_controls({buffer.data(), buffer.size() - 1}) + '\n';
    // The level comes before the message, so no escape has moved it.
    if (coloured_ && entry.color_range_end > entry.color_range_start) {
      line.insert(entry.color_range_end, "\033[m");
      line.insert(entry.color_range_start, entry.level >= spdlog::level::err    ? "\033[1;31m"
                                           : entry.level == spdlog::level::warn ? "\033[1;33m"
                                                                                : "\033[32m");
    }
    if (writer_) {
      writer_->add(std::move(line));
    } else {
      write_to_stderr(line);
    }
  }

  void flush_() override {
    if (writer_) writer_->flush();
  }

  bool coloured_ = is_terminal(stderr) && environment({"NO_COLOR"}).empty() && environment({"TERM"}, "dumb") != "dumb";
  std::optional<BackgroundWriter> writer_;
};

class JsonFormatter final : public spdlog::formatter {
 public:
  void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& out) override {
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
  auto sink = std::make_shared<StderrSink>();
  spdlog::set_default_logger(std::make_shared<spdlog::logger>(std::string(process), std::move(sink)));
  spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ [%n] %v");
  if (const char* level = std::getenv("TANDEM_LOG")) spdlog::cfg::helpers::load_levels(level);
}

void log_in_background() {
  auto* sink = dynamic_cast<StderrSink*>(spdlog::default_logger()->sinks().front().get());
  if (sink != nullptr) sink->move_to_background();
}

void flush_log() { spdlog::default_logger()->flush(); }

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
