#include "common/log.hpp"

#include <spdlog/cfg/helpers.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <cstdlib>
#include <memory>
#include <string>

namespace tandem {

void set_up_logging(std::string_view process) {
  auto sink = std::make_shared<spdlog::sinks::stderr_color_sink_mt>();
  spdlog::set_default_logger(std::make_shared<spdlog::logger>(std::string(process), std::move(sink)));
  spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ [%n] %v");
  if (const char* level = std::getenv("TANDEM_LOG")) spdlog::cfg::helpers::load_levels(level);
}

}  // namespace tandem
