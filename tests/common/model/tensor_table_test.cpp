#include "common/model/tensor_table.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>
#include <tuple>

#include "common/error.hpp"
#include "common/model/synthetic_model.hpp"

namespace tandem {
namespace {

TEST_CASE("the 27B's table has as many tensors as its published GGUF files") {
  const TensorTable table(make_synthetic_model(kLayersOf27b)->config());
  CHECK(std::ranges::distance(table) == 866);
  CHECK(std::ranges::count_if(table, &TensorSpec::in_trunk) == 851);
  CHECK(table.at("layers.3.self_attn.q_proj.weight").rows == 12288);
  CHECK(table.at("layers.0.linear_attn.out_proj.weight").columns == 6144);
  CHECK_THROWS_AS(std::ignore = table.at("layers.0.self_attn.q_proj.weight"), Error);
}

TEST_CASE("the ranks hold each row or column of a split tensor once, and all of a replicated one") {
  const TensorTable table(make_synthetic_model(kFewestSyntheticLayers)->config());
  for (const TensorSpec& tensor : table) {
    CAPTURE(tensor.name);
    std::vector<int> held = tensor.indices_of_rank(1, 2);
    if (tensor.split != Split::kReplicated) std::ranges::copy(tensor.indices_of_rank(0, 2), std::back_inserter(held));
    std::ranges::sort(held);
    std::vector<int> all(tensor.split == Split::kColumns ? tensor.columns : tensor.rows);
    std::iota(all.begin(), all.end(), 0);
    CHECK(held == all);
  }
  // The second rank has the second half of the queries, of the keys and of the values.
  const std::vector<int> rows = table.at("layers.0.linear_attn.in_proj_qkv.weight").indices_of_rank(1, 2);
  CHECK(std::vector{rows[0], rows[1024], rows[2048]} == std::vector{1024, 3072, 7168});
}

}  // namespace
}  // namespace tandem
