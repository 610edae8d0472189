// Loads a rank's part of each tensor, as the model's TensorTable splits it.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "common/model/model_file.hpp"
#include "common/model/tensor_table.hpp"
#include "worker/model/matrix_share.hpp"
#include "worker/model/shard.hpp"

namespace tandem::worker {

/// The backend's memory that some weights take.
struct WeightBytes {
  std::size_t matrices = 0;
  std::size_t vectors = 0;
  std::size_t scratch = 0;  ///< Shared by all matrices.
};

/// One pass over a rank's tensors, the model's and then the drafter's.
class ShardLoader {
 public:
  using OnLoaded = std::function<void(const WeightBytes& so_far)>;

  /// Without `on_loaded`, it finds every tensor and adds up the sizes, but reads no matrix and returns null pointers.
  ShardLoader(kernels::Backend& backend, std::shared_ptr<const ModelFile> file, const ShardShape& shape,
              OnLoaded on_loaded = {})
      : backend_(backend), file_(std::move(file)), shape_(shape), on_loaded_(std::move(on_loaded)) {}

  [[nodiscard]] const ModelFile& file() const { return *file_; }
  [[nodiscard]] const ShardShape& shape() const { return shape_; }
  [[nodiscard]] const WeightBytes& bytes() const { return bytes_; }

  /// Shows `watcher` each matrix from here on. It may choose the matrix's form and place.
  void watch(std::function<void(MatrixShare&)> watcher) { watcher_ = std::move(watcher); }
  /// From here on, each matrix that is read by its name, but a router, passes through `converter`.
  void convert(std::function<StoredMatrix(StoredMatrix)> converter) { converter_ = std::move(converter); }

  Shard model();
  /// An attention layer takes the next layer of the KV pages.
  Layer layer(const std::string& prefix, LayerKind kind);
  /// Of a matrix whose columns are split, so that an all-reduce must follow its product.
  const kernels::Weights* own_columns(const std::string& name);
  const kernels::Weights* matrix(MatrixShare share);
  /// Of a small tensor.
  const float* own_values(const std::string& name);

  template <typename T>
  const T* upload(const std::vector<T>& values) {
    return reinterpret_cast<const T*>(upload_bytes(std::as_bytes(std::span(values))));
  }

  /// Hands over all that was loaded since the last call.
  WeightStore release() { return std::exchange(store_, {}); }

 private:
  const kernels::Weights* embedding();
  [[nodiscard]] std::vector<int> own_channels(const std::string& prefix, const StoredMatrix& down) const;
  Mlp mlp(const std::string& prefix);
  Experts experts(const std::string& prefix);
  const kernels::Weights* router(const std::string& prefix);
  void attention(const std::string& prefix, Layer& layer);
  void gdn(const std::string& prefix, Layer& layer);
  const kernels::Weights* gdn_output(const std::string& name, std::vector<int>& out_heads);
  [[nodiscard]] StoredMatrix read_matrix(const std::string& name) const;
  [[nodiscard]] std::vector<int> own_indices(const std::string& name) const;
  /// This rank's rows of matrices that read the hidden state, one matrix after the other.
  const kernels::Weights* stack(kernels::WeightRole role, const std::string& prefix,
                                std::initializer_list<const char*> names);
  const std::byte* upload_bytes(std::span<const std::byte> bytes);

  kernels::Backend& backend_;
  std::shared_ptr<const ModelFile> file_;
  const ShardShape& shape_;
  OnLoaded on_loaded_;
  TensorTable table_{shape_.model};
  std::function<void(MatrixShare&)> watcher_;
  std::function<StoredMatrix(StoredMatrix)> converter_ = std::identity();
  int hidden_ = shape_.model.hidden_size;
  WeightStore store_;
  WeightBytes bytes_;
  int attention_layers_ = 0;
  int gdn_layers_ = 0;
};

}  // namespace tandem::worker
