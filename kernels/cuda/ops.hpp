// The launchers behind the CUDA backend's ops. Each queues its kernels on the context's stream.
#pragma once

#include "kernels/cuda/packed_weights.hpp"
#include "kernels/cuda/runtime.hpp"

namespace tandem::kernels::cuda {

/// Up to here, a pass over the packed weights for each kMaxRoundRows rows beats expanding them for cuBLAS.
inline constexpr int kMaxStreamedRows = 3 * kMaxRoundRows;

/// Products of up to kMaxStreamedRows rows, which stream the packed weights into the tensor cores.
Partials stream_linear(const Context& context, const Linear& op);
/// For interleaved weights.
void stream_gated_linear(const Context& context, const GatedLinear& op);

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
