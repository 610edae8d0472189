// The ops of the CPU backend. Their contracts are in kernels/.
#pragma once

#include <memory>

#include "kernels/backend.hpp"
#include "kernels/cpu/math.hpp"
#include "kernels/cpu/thread_pool.hpp"

namespace tandem::kernels::cpu {

/// What the ops share.
struct Context {
  explicit Context(int threads) : pool(threads) {}

  ThreadPool pool;
  Scratch shared;  ///< For what all of an op's tasks read.
  SaturationCount saturations = 0;
};

std::unique_ptr<Weights> load(const WeightSource& source);
std::unique_ptr<Weights> load_experts(const WeightSource& source);
std::unique_ptr<VisionOps> make_vision_ops(Context& context);
std::unique_ptr<DflashOps> make_dflash_ops(Context& context);

Partials embed(const Embed& op, Context& context);
Partials linear(const Linear& op, Context& context);
void gated_linear(const GatedLinear& op, Context& context);
void route(const Route& op, Context& context);
void expert_linear(const ExpertLinear& op, Context& context);
void add_norm(const AddNorm& op, Context& context);
void norm(const Norm& op, Context& context);
void copy_rows(const CopyRows& op);
void attention(const Attention& op, Context& context);
void mean_keys(const MeanKeys& op, Context& context);
void sum_queries(const SumQueries& op, Context& context);
void gdn(const Gdn& op, Context& context);
void store_tail(const StoreTail& op, Context& context);
Partials append_tail(const AppendTail& op, Context& context);
void count_tokens(const CountTokens& op);
void find_cutoffs(const FindCutoffs& op, Context& context);
void summarize(const Summarize& op, Context& context);
void pick(const Pick& op);

}  // namespace tandem::kernels::cpu
