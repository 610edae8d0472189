#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <thread>
#include <vector>

#include "coordinator/engine/request.hpp"

namespace tandem::engine {

struct MaskOrder {
  RequestId id = 0;
  std::shared_ptr<Constraint> constraint;
};

struct FinishedMask {
  RequestId id = 0;
  proto::TokenMask mask;  ///< Empty if it allows no token, or could not be made.
};

/// Fills an order on the calling thread.
FinishedMask make_mask(const MaskOrder& order, std::size_t vocabulary_size, const std::stop_token& cancelled);

/// Makes each mask on a thread of its own, so that a costly one delays only its own request. One thread uses this.
class MaskMaker {
 public:
  /// `on_finish` runs on a mask's thread, once take_finished() can return that mask.
  MaskMaker(std::size_t vocabulary_size, std::function<void()> on_finish)
      : vocabulary_size_(vocabulary_size), on_finish_(std::move(on_finish)) {}

  void start(MaskOrder order);
  /// Ends the work on the request's mask, if there is any, without waiting.
  void cancel(RequestId id);
  std::vector<FinishedMask> take_finished();

 private:
  struct Job {
    RequestId id = 0;
    proto::TokenMask mask{};
    std::atomic<bool> finished = false;
    std::jthread thread{};
  };

  std::size_t vocabulary_size_;
  std::function<void()> on_finish_;
  std::list<Job> jobs_;
};

}  // namespace tandem::engine
