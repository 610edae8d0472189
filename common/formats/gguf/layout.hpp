// Which of a GGUF file's tensors holds each of the model's. That depends on the converter that wrote the file.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "common/formats/gguf/names.hpp"
#include "common/formats/gguf/tensors.hpp"
#include "common/model/tensor_table.hpp"

namespace tandem {

/// Where one of the model's tensors lies.
struct GgufLocation {
  GgufName plain;    ///< Its name in a file that keeps it apart, and the changes to its values in this one.
  std::string name;  ///< Of the tensor that holds it.
  // The rows of the other matrices that are merged into that tensor:
  int rows_before = 0;
  int rows_after = 0;
  int expert = -1;  ///< Its place, if that tensor stacks the routed experts.

  /// The name of the tensor, if the file has it, whose one value, or one for each expert, multiplies the matrix.
  [[nodiscard]] std::string scale_name() const { return name.substr(0, name.rfind('.')) + ".scale"; }
};

class GgufLayout {
 public:
  /// `tensors` must outlive it.
  GgufLayout(const GgufTensors& tensors, const ModelConfig& config)
      : tensors_(tensors),
        table_(config),
        layers_(static_cast<int>(config.layers.size())),
        experts_(config.experts.count) {}

  /// `logical` is a name as ModelFile takes it. A tensor that the file lacks gets its plain name.
  [[nodiscard]] GgufLocation locate(const std::string& logical) const;

  /// Throws Error for a tensor of the trunk that holds none of the model's.
  void check_all_used(const std::filesystem::path& model) const;

 private:
  using RowsOf = std::function<int(const std::string& logical)>;

  /// Takes a tensor that stacks the experts for that of a single one.
  [[nodiscard]] GgufLocation locate_one(const std::string& logical, const RowsOf& rows_of) const;

  const GgufTensors& tensors_;
  TensorTable table_;
  int layers_;
  int experts_;
};

/// Whether the tensors include an MTP layer, for a model of so many layers.
bool has_gguf_mtp(const GgufTensors& tensors, int layers);

}  // namespace tandem
