#include <algorithm>
#include <utility>

#include "kernels/rope.hpp"
#include "kernels/sampling_math.hpp"
#include "worker/step/runner.hpp"
#include "worker/vision/tower.hpp"

namespace tandem::worker {

using kernels::HalfRows;
using kernels::kRopeAxes;
using kernels::RowRequest;

proto::StepResult Runner::run(const proto::Prefill& command) {
  plan_chunk(command);
  const int rows = static_cast<int>(command.tokens.size());
  const int layers_left = static_cast<int>(shard_.decoder.layers.size()) - command.first_layer;
  const int* rope_positions = command.rope_positions.empty() ? nullptr : buffers_.rope_positions;
  const Pass pass{.batch = {buffers_.step->sequences.data(), 1, rows, true, rope_positions},
                  .sum_queries = !command.pages_to_rate.empty(),
                  .chunk = step_.sequences[0],
                  .first_layer = command.first_layer,
                  .most_layers = command.most_layers > 0 ? command.most_layers : layers_left,
                  .tap = [&](const LayerInput& input) { drafter_.read_layer(draft_context_, input, &command); }};
  kernels::Partials embedded;
  if (pass.first_layer == 0) {
    if (pass.sum_queries) backend_.zero(buffers_.query_sums, sizeof(float) * buffers_.summary_floats);
    embedded = model_.embed(buffers_.prompt_tokens, rows);
    splice_pictures(command, embedded);
  }
  const HalfRows hidden = model_.run_layers(shard_.decoder, embedded, pass);
  if (pass.most_layers >= layers_left) return finish_chunk(command, hidden);

  paused_ = {command.slot, command.position, command.tokens.size(), pass.first_layer + pass.most_layers};
  backend_.synchronize();  // The coordinator sizes the next part by this one's time.
  collective_->check();
  return {.sequences = {}, .paused = true};
}

proto::StepResult Runner::finish_chunk(const proto::Prefill& command, HalfRows hidden) {
  Slot& slot = slots_[command.slot];
  const int rows = static_cast<int>(command.tokens.size());
  slot.length += rows;
  proto::StepResult result;
  proto::SequenceResult& sequence = result.sequences.emplace_back();
  if (command.score) score(command, hidden, sequence);
  if (command.sample) {
    model_.sample(shard_.head, {hidden.from_row(rows - 1), 1, buffers_.step->requests.data(),
                                kernels::needs_cutoff(slot.sampling), buffers_.prompt_tokens + rows});
  }
  begin_results(1);
  slot.last_kept_row = 0;
  drafter_.read_chunk(draft_context_, command, hidden);
  const StepRows& results = finish_results();
  result.digest = results.checksum;
  if (command.sample) sequence.samples.push_back(to_sample(results.samples[0], slot.top_logprobs));
  if (!command.pages_to_rate.empty()) result.page_ratings = host_pages_.rate(command.pages_to_rate);
  return result;
}

void Runner::plan_chunk(const proto::Prefill& command) {
  Slot& slot = slots_[command.slot];
  const int rows = static_cast<int>(command.tokens.size());
  require(rows >= 1 && rows <= buffers_.capacity.chunk, "a chunk must fit --prefill-chunk");
  require(command.position == slot.length && slot.pending.empty(), "a chunk must start where its sequence ends");
  const ChunkProgress progress{command.slot, command.position, command.tokens.size(), command.first_layer};
  require(std::exchange(paused_, std::nullopt) == progress || command.first_layer == 0,
          "a chunk must go on where it paused");
  require(command.tokens_to_stop >= 0, "a chunk must not pass its stop");
  require(command.next_token < 0 || !command.sample, "only a prompt's last chunk may sample");
  const std::vector<int>& positions = command.rope_positions;
  require(positions.empty() || std::ssize(positions) == kRopeAxes * (rows + 1L),
          "each token has three rotary positions");
  require(std::ranges::all_of(positions, [&](int each) { return each >= 0 && each <= command.position + rows; }),
          "rotary positions must be within their sequence");
  std::vector<int> tokens = command.tokens;
  if (command.next_token >= 0) tokens.push_back(command.next_token);
  slots_.require_tokens(tokens);
  slots_.extend(command.slot, command.new_pages, slot.length + rows + (command.is_followed() ? 1 : 0));
  slots_.set_rope_offset(command.slot, command.rope_offset, command.position);

  clear_step();
  step_.sequences[0] = slots_.rows_at(command.slot, command.position, rows);
  step_.requests[0] = request_for(command.slot, slot.length + rows);
  step_.requests[0].masked = slots_.upload_mask(command.slot, command.mask);
  upload_step();
  backend_.upload(buffers_.prompt_tokens, tokens.data(), std::span(tokens).size_bytes());
  if (!positions.empty()) backend_.upload(buffers_.rope_positions, positions.data(), std::span(positions).size_bytes());
}

/// The ranks' embeddings are about to be summed, so rank 0 alone gives a picture's rows.
void Runner::splice_pictures(const proto::Prefill& command, const kernels::Partials& embedded) {
  const int rows = static_cast<int>(command.tokens.size());
  const std::size_t row_bytes = sizeof(float) * shape_.model.hidden_size;
  const std::size_t pitch = sizeof(float) * embedded.stride;
  for (const auto& [first_row, picture] : command.pictures) {
    require(tower_ != nullptr, "pictures need --vision");
    if (!picture.rgb.empty()) {
      encoded_rows_ = tower_->encode(picture);
      encoded_ = {picture.width, picture.height, picture.frames, {}, picture.digest};
    }
    require(encoded_rows_ != nullptr && picture.digest == encoded_.digest, "a new picture comes with its pixels");
    require(first_row < rows && first_row > -encoded_.cells(), "a picture must touch its chunk");
    const int begin = std::max(first_row, 0);
    const std::size_t count = std::min(first_row + encoded_.cells(), rows) - begin;
    std::byte* to = reinterpret_cast<std::byte*>(buffers_.product) + begin * pitch;
    const std::byte* from = reinterpret_cast<const std::byte*>(encoded_rows_) + (begin - first_row) * row_bytes;
    if (shape_.rank == 0) {
      backend_.copy_strided({to, pitch, from, row_bytes, row_bytes, count});
    } else {
      backend_.zero(to, count * pitch);
    }
  }
}

/// The head takes a round's worth of rows at a time. The step is left as it was found.
void Runner::score(const proto::Prefill& command, HalfRows hidden, proto::SequenceResult& result) {
  std::vector<int> targets(command.tokens.begin() + 1, command.tokens.end());
  if (command.next_token >= 0) targets.push_back(command.next_token);
  const RowRequest sampled = step_.requests[0];
  for (int first = 0; first < std::ssize(targets); first += kMaxRoundRows) {
    const int rows = std::min(kMaxRoundRows, static_cast<int>(targets.size()) - first);
    for (int row = 0; row < rows; ++row) {
      step_.requests[row] = {
          .settings = {}, .active = true, .top_logprobs = sampled.top_logprobs, .target = targets[first + row]};
    }
    upload_step();
    model_.sample(shard_.head,
                  {hidden.from_row(first), rows, buffers_.step->requests.data(), false, buffers_.sampled_tokens});
    begin_results(rows);
    for (const kernels::RowSample& sample : std::span(finish_results().samples).first(rows)) {
      result.samples.push_back(to_sample(sample, sampled.top_logprobs));
    }
  }
  step_.requests[0] = sampled;
  upload_step();
}

}  // namespace tandem::worker
