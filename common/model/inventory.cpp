#include "common/model/inventory.hpp"

#include <algorithm>

#include "common/model/quantized_model.hpp"
#include "common/model/tensor_table.hpp"
#include "common/quant/gpu_bytes.hpp"

namespace tandem {

std::vector<TypeUse> count_types(const ModelFile& file, int quantize_bits, bool with_drafter) {
  std::vector<TypeUse> types;
  for (const TensorSpec& tensor : TensorTable(file.config())) {
    if (!tensor.is_matrix || !(tensor.in_trunk() || with_drafter)) continue;
    const StoredMatrix matrix = file.matrix(tensor.name, tensor.rows, tensor.columns);
    const BlockType loaded = quantized_type(file.config(), tensor.name, matrix, quantize_bits);
    auto use = std::ranges::find_if(
        types, [&](const TypeUse& other) { return other.loaded == loaded && other.name == matrix.type_name(); });
    if (use == types.end()) use = types.insert(use, {matrix.type_name(), loaded, loaded != matrix.type});
    ++use->matrices;
    use->weights += std::uint64_t{1} * tensor.rows * tensor.columns;
    if (parse_expert_name(tensor.name)) use->expert_weights += std::uint64_t{1} * tensor.rows * tensor.columns;
    use->file_bytes += matrix.file_bytes();
  }
  std::ranges::stable_sort(types, std::greater(), &TypeUse::weights);
  return types;
}

std::uint64_t loaded_bytes(const std::vector<TypeUse>& types, bool on_cpu) {
  std::uint64_t bytes = 0;
  for (const TypeUse& use : types) {
    bytes += on_cpu ? stored_bytes(use.loaded, use.weights)
                    : gpu_bytes(use.loaded, use.weights - use.expert_weights, /*compact=*/true) +
                          gpu_bytes(use.loaded, use.expert_weights);
  }
  return bytes;
}

Growth find_growth(const std::vector<TypeUse>& types, bool on_cpu) {
  Growth growth;
  for (const TypeUse& use : types) {
    const std::uint64_t loaded = loaded_bytes({use}, on_cpu);
    if (100 * loaded <= 104 * use.file_bytes) continue;
    growth.bytes += loaded - use.file_bytes;
    growth.types += (growth.types.empty() ? "" : ", ") + use.name;
  }
  return growth;
}

}  // namespace tandem
