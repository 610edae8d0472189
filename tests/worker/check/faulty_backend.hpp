#pragma once

#include <algorithm>
#include <functional>

#include "common/error.hpp"
#include "kernels/backend.hpp"
#include "kernels/dflash.hpp"
#include "kernels/vision.hpp"

namespace tandem::worker::self_check {

/// A CPU backend that lets a test tamper with each op's result. Like a GPU, it has two optional routes.
class FaultyBackend final : public kernels::Backend {
 public:
  struct Call {
    std::string op;
    int rows = 0;
    bool prefill = false;
    int position = 0;
    kernels::Partials sums{};  ///< The result, if it is not `out`.
    kernels::HalfRows out{};
    int columns = 0;
  };

  std::function<void(const Call&)> tamper = [](const Call&) {};
  std::vector<std::string> avoided;

  [[nodiscard]] bool avoids(const std::string& route) const { return std::ranges::count(avoided, route) > 0; }
  [[nodiscard]] std::vector<std::string> optional_routes() const override {
    return {"fast products", "fast attention"};
  }
  void avoid_routes(const std::vector<std::string>& names) override { avoided = names; }

  kernels::Partials embed(const kernels::Embed& op) override {
    const kernels::Partials result = cpu_->embed(op);
    tamper({.op = "embed", .rows = op.rows, .sums = result, .columns = op.table->columns});
    return result;
  }
  kernels::Partials linear(const kernels::Linear& op) override {
    const kernels::Partials result = cpu_->linear(op);
    tamper({.op = "linear", .rows = op.rows, .sums = result, .columns = op.weights->rows});
    return result;
  }
  void gated_linear(const kernels::GatedLinear& op) override {
    cpu_->gated_linear(op);
    tamper({.op = "gated", .rows = op.product.rows, .out = op.out, .columns = op.product.weights->rows / 2});
  }
  void route(const kernels::Route& op) override {
    cpu_->route(op);
    tamper({.op = "route", .rows = op.routing.pairs(), .sums = {op.routing.weights(), 1}, .columns = 1});
  }
  void expert_linear(const kernels::ExpertLinear& op) override {
    cpu_->expert_linear(op);
    if (op.stage == kernels::ExpertStage::kDown) {
      tamper({.op = "experts", .rows = op.routing.rows, .sums = op.planes(), .columns = op.outputs()});
    } else {
      tamper({.op = "gated experts", .rows = op.routing.rows, .out = op.inner, .columns = op.outputs() / 2});
    }
  }
  void attention(const kernels::Attention& op) override {
    cpu_->attention(op);
    tamper({"attention", op.batch.width, op.batch.prefill, op.batch.sequences->position, {}, op.out, op.out.stride});
  }
  void gdn(const kernels::Gdn& op) override {
    cpu_->gdn(op);
    tamper({"gdn", op.batch.width, op.batch.prefill, op.batch.sequences->position, {}, op.out, op.out.stride});
  }
  void add_norm(const kernels::AddNorm& op) override {
    cpu_->add_norm(op);
    tamper({.op = "add_norm", .rows = op.rows, .out = op.out, .columns = op.norm.width});
  }
  void pick(const kernels::Pick& op) override {
    cpu_->pick(op);
    tamper({.op = "pick", .rows = 1, .sums = {&op.samples->logprob, 1}, .columns = 1});
  }

  void norm(const kernels::Norm& op) override { cpu_->norm(op); }
  void summarize(const kernels::Summarize& op) override { cpu_->summarize(op); }
  kernels::Memory allocate(std::size_t bytes) override { return cpu_->allocate(bytes); }
  void zero(void* data, std::size_t bytes) override { cpu_->zero(data, bytes); }
  void upload(void* to, const void* from, std::size_t bytes) override { cpu_->upload(to, from, bytes); }
  void download(void* to, const void* from, std::size_t bytes) override { cpu_->download(to, from, bytes); }
  std::unique_ptr<kernels::Weights> load(const kernels::WeightSource& source) override { return cpu_->load(source); }
  [[nodiscard]] std::size_t attention_scratch_bytes(int, int, int) const override { return 0; }

  [[nodiscard]] std::string device_name() const override { unused(); }
  [[nodiscard]] std::size_t free_bytes() const override { unused(); }
  void copy_strided(const kernels::StridedCopy&) override { unused(); }
  void synchronize() override { unused(); }
  kernels::Memory allocate_staging(std::size_t) override { unused(); }
  void copy_beside(const kernels::StridedCopy&) override { unused(); }
  void begin_download(const void*, std::size_t) override { unused(); }
  std::span<const std::byte> finish_download() override { unused(); }
  [[nodiscard]] std::uint64_t saturations() const override { unused(); }
  [[nodiscard]] std::size_t weight_bytes(const kernels::WeightSource&) const override { unused(); }
  [[nodiscard]] std::size_t weight_scratch_bytes(const kernels::WeightSource&) const override { unused(); }
  std::unique_ptr<kernels::VisionOps> make_vision_ops() override { unused(); }
  std::unique_ptr<kernels::DflashOps> make_dflash_ops() override { unused(); }
  void copy_rows(const kernels::CopyRows&) override { unused(); }
  void mean_keys(const kernels::MeanKeys&) override { unused(); }
  void sum_queries(const kernels::SumQueries&) override { unused(); }
  void store_tail(const kernels::StoreTail&) override { unused(); }
  kernels::Partials append_tail(const kernels::AppendTail&) override { unused(); }
  void count_tokens(const kernels::CountTokens&) override { unused(); }
  void find_cutoffs(const kernels::FindCutoffs&) override { unused(); }

 private:
  [[noreturn]] static void unused() { throw std::logic_error("the self-check does not use this"); }

  std::unique_ptr<kernels::Backend> cpu_ = kernels::make_cpu_backend(1);
};

}  // namespace tandem::worker::self_check
