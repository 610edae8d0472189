// Shares the workers' time between prompts and running streams. A chunk pauses between layers, so that no stream waits
// long, and the rounds in each pause get a fixed share of the time.
#pragma once

#include "proto/step.hpp"

namespace tandem::engine {

class Pacer {
 public:
  /// Whether rounds come before more of a prompt.
  [[nodiscard]] bool owes_rounds() const { return owed_ms_ > 0; }
  /// For Prefill::most_layers, while streams are running.
  [[nodiscard]] int layers_for(const proto::Prefill& chunk) const;

  void record_prefill(const proto::Prefill& chunk, bool paused, double milliseconds);
  /// Rounds that kept no prompt waiting earn prompts no credit.
  void record_round(double milliseconds) { owed_ms_ = owes_rounds() ? owed_ms_ - milliseconds : 0; }
  /// No stream is running.
  void settle() { owed_ms_ = 0; }

 private:
  double owed_ms_ = 0;
  double ms_per_work_ = 0;  ///< As the last chunk that paused showed it, or 0 before one has.
};

}  // namespace tandem::engine
