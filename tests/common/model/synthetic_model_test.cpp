#include "common/model/synthetic_model.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>

#include "common/model/tensor_table.hpp"

namespace tandem {
namespace {

std::vector<float> row_of(const ModelFile& model, const std::string& name, int row) {
  const TensorSpec tensor = TensorTable(model.config()).at(name);
  const StoredMatrix matrix = model.matrix(name, tensor.rows, tensor.columns);
  std::vector<float> values(tensor.columns);
  decode_blocks(matrix.type, matrix.row(row), values);
  return values;
}

TEST_CASE("the synthetic model has the 27B's layers") {
  const std::vector<LayerKind> layers = make_synthetic_model(kLayersOf27b)->config().layers;
  CHECK(std::ranges::count(layers, LayerKind::kAttention) == 16);
  CHECK(layers[3] == LayerKind::kAttention);
  CHECK(make_synthetic_model(2)->config().layers == std::vector{LayerKind::kGdn, LayerKind::kAttention});
}

TEST_CASE("synthetic rows are centred, about 1 long, and the same for every rank") {
  const auto model = make_synthetic_model(2);
  for (const std::string name : {"layers.0.mlp.up_proj.weight", "lm_head.weight", "mtp.fc.weight"}) {
    CAPTURE(name);
    constexpr int kRows = 100;
    double sum = 0;
    double squares = 0;
    for (int row = 0; row < kRows; ++row) {
      const std::vector<float> values = row_of(*model, name, 50 * row);
      sum += std::reduce(values.begin(), values.end());
      squares += std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    }
    CHECK(squares / kRows == doctest::Approx(1).epsilon(0.3));
    CHECK(std::abs(sum / kRows) < 1.5);
    CHECK(row_of(*model, name, 7) == row_of(*make_synthetic_model(2), name, 7));
  }
}

}  // namespace
}  // namespace tandem
