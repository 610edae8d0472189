// Tells a request that brings the workers down from one that was only there when they failed.
//
// Each sequence in a failed step becomes a suspect, until it gets past that step. A suspect's round runs alone. If the
// workers fail again in the same kind of step, at the same tokens and with no other sequence, it is the culprit.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "coordinator/engine/schedule/sequence.hpp"

namespace tandem::engine {

class Blame {
 public:
  [[nodiscard]] static bool runs_alone(const Sequence& sequence);

  void start_step(const proto::CommandBody& command, const std::list<Sequence>& running);
  /// A chunk that has only `paused` clears nobody.
  void finish_step(std::list<Sequence>& running, bool paused);
  /// Returns the culprit, or null.
  Sequence* note_fault(std::list<Sequence>& running);

 private:
  [[nodiscard]] bool is_involved(const Sequence& sequence) const;

  Incident step_;
  std::vector<RequestId> involved_;
};

}  // namespace tandem::engine
