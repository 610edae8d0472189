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

class Cublas;

/// Finishes a gated product from its gate and up columns.
void swiglu(const Context& context, const GatedLinear& op, const Partials& product);

void add_norm(const Context& context, const AddNorm& op);
void norm(const Context& context, const Norm& op);
void copy_rows(const Context& context, const CopyRows& op);

std::size_t attention_scratch_bytes(const Context& context, int query_heads, int kv_heads, int rows);
void attention(const Context& context, const Attention& op);
/// Whether the op has the rows and the depth for which gemm_attention() is the faster route.
bool suits_gemm_attention(const Attention& op);
void gemm_attention(const Context& context, Cublas& cublas, const Attention& op);

void mean_keys(const Context& context, const MeanKeys& op);
void sum_queries(const Context& context, const SumQueries& op);

void gdn_prefill(const Context& context, const Gdn& op);
/// Of the zeroed memory that all calls of gdn_round() share.
std::size_t gdn_round_bytes(const Context& context);
void gdn_round(const Context& context, const Gdn& op, std::byte* memory);

void count_tokens(const Context& context, const CountTokens& op);
void find_cutoffs(const Context& context, const FindCutoffs& op);
/// Summarize, as far as its scratch. Returns the slices that a row has there.
int summarize_slices(const Context& context, const Summarize& op);
void summarize(const Context& context, const Summarize& op);
void pick(const Context& context, const Pick& op);
void sample(const Context& context, const Summarize& own, const Pick& op);

}  // namespace tandem::kernels::cuda
