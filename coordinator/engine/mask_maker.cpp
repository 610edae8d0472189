#include "coordinator/engine/mask_maker.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <system_error>
#include <utility>

#include "common/limits.hpp"

namespace tandem::engine {

FinishedMask make_mask(const MaskOrder& order, std::size_t vocabulary_size, const std::stop_token& cancelled) {
  static_assert(std::endian::native == std::endian::little);
  try {
    std::vector<std::uint32_t> words(ceil_div<std::size_t>(vocabulary_size, 32));
    order.constraint->fill_mask(words, cancelled);
    if (std::ranges::count(words, 0U) == std::ssize(words)) return {order.id, {}};
    proto::TokenMask bytes(sizeof(std::uint32_t) * words.size());
    std::memcpy(bytes.data(), words.data(), bytes.size());
    return {order.id, std::move(bytes)};
  } catch (const std::exception& error) {
    spdlog::error("Cannot work out a request's token mask: {}", error.what());
    return {order.id, {}};
  }
}

void MaskMaker::start(MaskOrder order) {
  Job& job = jobs_.emplace_back(order.id);
  const auto finish = [this, &job] {
    job.finished = true;
    on_finish_();
  };
  try {
    job.thread = std::jthread([this, &job, finish, order = std::move(order)](const std::stop_token& cancelled) {
      job.mask = make_mask(order, vocabulary_size_, cancelled).mask;
      finish();
    });
  } catch (const std::system_error& error) {
    spdlog::error("Cannot start a thread for a request's token mask: {}", error.what());
    finish();
  }
}

void MaskMaker::cancel(RequestId id) {
  if (const auto job = std::ranges::find(jobs_, id, &Job::id); job != jobs_.end()) job->thread.request_stop();
}

std::vector<FinishedMask> MaskMaker::take_finished() {
  std::vector<FinishedMask> masks;
  for (auto job = jobs_.begin(); job != jobs_.end();) {
    const bool finished = job->finished;
    if (finished) masks.push_back({job->id, std::move(job->mask)});
    job = finished ? jobs_.erase(job) : std::next(job);
  }
  return masks;
}

}  // namespace tandem::engine
