// A page's layout is its backend's own, so only attention itself can fill it, and a deep context would take the CPU
// minutes. The context is therefore a few pages that its page table names over and over. Some appear once and have
// large values, so that no part of the context can be lost unnoticed.
#include "worker/check/attention_cases.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace tandem::worker::self_check {
namespace {

constexpr int kRepeatedPages = 3;
constexpr int kUniquePages = 8;
constexpr int kContextPages = kRepeatedPages + kUniquePages;
constexpr float kUniqueRms = 32;
constexpr int kFirstRoundRow = 61;  ///< A round then crosses a page's edge.

/// `rows` new rows after a context of `depth` tokens, which are whole pages.
class AttentionRun {
 public:
  AttentionRun(kernels::Backend& backend, const ShardShape& shape, kernels::KvType type, int depth, int rows)
      : backend_(backend), space_(backend), depth_(depth), width_(shape.query_heads * kHeadDim) {
    const int columns = shape.attention_columns();
    const int pages = kContextPages + pages_for(rows);
    const int most_rows = std::max(rows, kPageTokens);
    op_.query_heads = shape.query_heads;
    op_.kv_heads = shape.kv_heads;
    op_.query_norm = space_.copy_of(noise(kHeadDim, 1, 0.25F));
    op_.key_norm = space_.copy_of(noise(kHeadDim, 2, 0.25F));
    op_.epsilon = shape.model.rms_epsilon;
    op_.rope = shape.rope;
    op_.pages.type = type;
    op_.pages.data = space_.zeros<std::byte>(std::size_t{1} * pages * shape.kv_heads * kernels::head_page_bytes(type));
    op_.scratch =
        space_.zeros<std::byte>(backend.attention_scratch_bytes(shape.query_heads, shape.kv_heads, most_rows));
    op_.out = space_.half_rows(most_rows, width_);
    new_rows_ = {space_.copy_of(noise(std::size_t{1} * rows * columns, 3)), columns};

    for (int page = 0; page < kContextPages && depth > 0; ++page) {
      const Values projected =
          noise(std::size_t{kPageTokens} * columns, 4 + page, page < kRepeatedPages ? 1 : kUniqueRms);
      fill_page(page, {space_.copy_of(projected), columns}, page * kPageTokens, kPageTokens);
    }
    const int context_pages = depth / kPageTokens;
    table_.resize(context_pages + pages_for(rows));
    for (int i = 0; i < context_pages; ++i) table_[i] = i % kRepeatedPages;
    for (int i = 0; i < kUniquePages; ++i) table_[i * context_pages / kUniquePages] = kRepeatedPages + i;
    std::iota(table_.begin() + context_pages, table_.end(), kContextPages);
  }

  /// Stores the keys and values of the first `count` new rows, at little cost.
  void store(int count) {
    for (int first = 0; first < count; first += kPageTokens) {
      fill_page(kContextPages + first / kPageTokens, {new_rows_.row(first), new_rows_.stride}, depth_ + first,
                std::min(kPageTokens, count - first));
    }
  }

  /// Runs `count` new rows from `first` on, and returns the output of the last `kept`.
  Values attend(int first, int count, bool prefill, int kept) {
    run(table_, {new_rows_.row(first), new_rows_.stride}, {.position = depth_ + first, .rows = count}, prefill);
    return space_.take(op_.out.from_row(count - kept), kept, width_);
  }

  /// A backend that does not know a prefill's depth takes the route that serves at every depth.
  void hide_position() { tells_position_ = false; }

 private:
  /// The rows see only each other.
  void fill_page(int page, const kernels::Partials& projected, int rotary_position, int rows) {
    run({page}, projected, {.rows = rows, .rope_offset = rotary_position}, true);
  }

  void run(const std::vector<int>& table, const kernels::Partials& projected, kernels::SequenceRows sequence,
           bool prefill) {
    op_.projected = projected;
    op_.pages.table = space_.copy_of(table);
    op_.pages.table_stride = static_cast<int>(table.size());
    op_.batch = {space_.copy_of(std::vector{sequence}), 1, sequence.rows, prefill};
    op_.prefill_position = prefill && tells_position_ ? sequence.position : -1;
    backend_.attention(op_);
  }

  kernels::Backend& backend_;
  Workspace space_;
  int depth_;
  int width_;
  bool tells_position_ = true;
  kernels::Attention op_;
  kernels::Partials new_rows_;
  std::vector<int> table_;
};

std::string name_of(const char* step, kernels::KvType type, int depth) {
  return fmt::format("{} attention over {} KV at depth {}", step, name_of(type), depth);
}

/// A row does not depend on those after it, so the widest round holds the results of the others.
Case round_case(const ShardShape& shape, kernels::KvType type, int depth, const std::vector<int>& widths) {
  const auto run = [&shape, type, depth](kernels::Backend& backend, const std::vector<int>& rounds) {
    AttentionRun attention(backend, shape, type, depth, kFirstRoundRow + rounds.back());
    attention.store(kFirstRoundRow);
    std::vector<Values> results;
    for (const int width : rounds) results.push_back(attention.attend(kFirstRoundRow, width, false, width));
    return results;
  };
  return {name_of("round", type, depth), [=](kernels::Backend& cpu) { return run(cpu, {widths.back()}).front(); },
          [=](kernels::Backend& backend) { return run(backend, widths); }};
}

/// The CPU computes only the last `compared` rows.
Case prefill_case(const ShardShape& shape, kernels::KvType type, int depth, int rows, int compared) {
  const auto reference = [=, &shape](kernels::Backend& cpu) {
    AttentionRun attention(cpu, shape, type, depth, rows);
    attention.store(rows - compared);
    return attention.attend(rows - compared, compared, true, compared);
  };
  const auto trials = [=, &shape](kernels::Backend& backend) {
    AttentionRun attention(backend, shape, type, depth, rows);
    std::vector<Values> results{attention.attend(0, rows, true, compared)};
    attention.hide_position();
    results.push_back(attention.attend(0, rows, true, compared));
    return results;
  };
  return {name_of("prefill", type, depth), reference, trials};
}

}  // namespace

std::vector<Case> attention_cases(const ShardShape& shape, kernels::KvType kv_type) {
  const int half = shape.model.max_positions / 2 / kPageTokens * kPageTokens;
  const auto within = [&](int tokens) { return std::min(tokens, std::max(half, kPageTokens)); };
  return {round_case(shape, kv_type, 0, {1, 5, kMaxSequenceRows}),
          round_case(shape, kv_type, within(2048), {1, 2, 3, 4, 5, 6, 7, 8, kMaxSequenceRows}),
          round_case(shape, kv_type, within(20480), {1, 5}), prefill_case(shape, kv_type, 0, within(300), kPageTokens),
          prefill_case(shape, kv_type, within(16384), within(1024), 8)};
}

}  // namespace tandem::worker::self_check
