#pragma once

#include <chrono>
#include <condition_variable>
#include <ctime>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "coordinator/cluster/cluster.hpp"

namespace tandem::grammar {

/// Stands in for two cards: a round takes 10 ms and no CPU time. Prompts must have one token, and rounds no drafts.
class TimedCluster final : public cluster::Cluster {
 public:
  static constexpr std::chrono::milliseconds kRound{10};

  struct Script {
    std::vector<int> reply;
    std::optional<int> unmasked{};  ///< Drawn in place of the reply's token wherever there is no mask.
  };

  /// A request follows the script that its seed names.
  explicit TimedCluster(std::vector<Script> scripts) : scripts_(std::move(scripts)) {
    status_.memory = {.max_context = 1024, .pages = 64, .slots = 2, .prefill_chunk = 64, .ranks = {}};
  }

  [[nodiscard]] const cluster::ClusterStatus& status() const override { return status_; }
  [[nodiscard]] std::chrono::duration<double> step_timeout() const override { return std::chrono::minutes(1); }
  void stop() override {}
  cluster::ClusterStatus restart(const std::function<void()>& /*on_wake*/) override { return status_; }

  /// On the engine's thread: the time so far on a machine with idle cores, if that thread's work overlapped no round.
  [[nodiscard]] double seconds() const {
    timespec used{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    const auto engine = std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
    return std::chrono::duration<double>(rounds_ * kRound + engine).count();
  }

  void wake() override {
    const std::lock_guard lock(mutex_);
    is_woken_ = true;
    woken_.notify_one();
  }

  void send(proto::CommandBody command) override {
    result_.emplace();
    due_ = Clock::now();
    if (const auto* open = std::get_if<proto::Open>(&command)) seeds_[open->slot] = open->sampling.seed;
    if (const auto* chunk = std::get_if<proto::Prefill>(&command)) draw(chunk->slot, 0, chunk->mask);
    if (const auto* round = std::get_if<proto::Round>(&command)) {
      for (const proto::RoundEntry& entry : round->entries) draw(entry.slot, entry.position, entry.mask);
      due_ += kRound;
      ++rounds_;
    }
  }

  std::optional<proto::StepResult> wait() override {
    std::unique_lock lock(mutex_);
    const Clock::time_point until = result_ ? due_ : Clock::now() + kRound;
    if (woken_.wait_until(lock, until, [&] { return std::exchange(is_woken_, false); })) return std::nullopt;
    return std::exchange(result_, std::nullopt);
  }

 private:
  using Clock = std::chrono::steady_clock;

  void draw(int slot, int index, const proto::TokenMask& mask) {
    const Script& script = scripts_.at(seeds_.at(slot));
    const int token = script.unmasked && mask.empty() ? *script.unmasked : script.reply.at(index);
    result_->sequences.emplace_back().samples.emplace_back().token = token;
  }

  std::vector<Script> scripts_;
  cluster::ClusterStatus status_;
  std::map<int, std::uint64_t> seeds_;  ///< By slot.
  std::optional<proto::StepResult> result_;
  Clock::time_point due_;
  int rounds_ = 0;

  std::mutex mutex_;
  std::condition_variable woken_;
  bool is_woken_ = false;
};

}  // namespace tandem::grammar
