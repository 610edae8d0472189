// The launchers behind the CUDA backend's ops. Each queues its kernels on the context's stream.
#pragma once

#include "kernels/attention.hpp"
#include "kernels/cuda/runtime.hpp"
#include "kernels/gdn.hpp"
#include "kernels/linear.hpp"
#include "kernels/norm.hpp"
#include "kernels/page_ranking.hpp"
#include "kernels/sampling.hpp"

namespace tandem::kernels::cuda {

/// Finishes a gated product from its gate and up columns.
void swiglu(const Context& context, const GatedLinear& op, const Partials& product);

void add_norm(const Context& context, const AddNorm& op);
void norm(const Context& context, const Norm& op);
void copy_rows(const Context& context, const CopyRows& op);

std::size_t attention_scratch_bytes(const Context& context, int query_heads, int kv_heads, int rows);
/// Stores the batch's keys and values, and writes its finished queries as [row][query head][kHeadDim].
void prepare_attention(const Context& context, const Attention& op, Half* queries);
void attention(const Context& context, const Attention& op);

void mean_keys(const Context& context, const MeanKeys& op);
void sum_queries(const Context& context, const SumQueries& op);

void gdn_prefill(const Context& context, const Gdn& op);
void gdn_round(const Context& context, const Gdn& op);

void count_tokens(const Context& context, const CountTokens& op);
void find_cutoffs(const Context& context, const FindCutoffs& op);
void summarize(const Context& context, const Summarize& op);
void pick(const Context& context, const Pick& op);

}  // namespace tandem::kernels::cuda
