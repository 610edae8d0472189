// The page that `tandem bench --report` writes, for a card's owner to send to Tandem's developers. It must not identify
// the sender, so it describes the model by its shape and holds no names from the file or the machine.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/model/model_file.hpp"
#include "coordinator/bench/report.hpp"

namespace tandem::bench {

struct OwnerPage {
  std::string version;
  std::string model;  ///< From describe_shape().
  plan::Placement placement;
  std::string op_rates{};  ///< What tandem-bench-ops printed. Empty if it did not run.
  std::optional<Report> report{};
  std::string failure{};  ///< Why there is no report.
};

/// The sizes and the weight types, with `quantize_bits` as in proto::Measure.
std::string describe_shape(const ModelFile& file, int quantize_bits);

/// With "[path]" in place of each word that may be a part of one.
std::string without_paths(std::string_view text);

std::string to_markdown(const OwnerPage& page);

}  // namespace tandem::bench
