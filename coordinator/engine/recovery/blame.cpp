#include "coordinator/engine/recovery/blame.hpp"

#include <algorithm>
#include <utility>

namespace tandem::engine {
namespace {

const std::size_t kRound = proto::CommandBody(proto::Round{}).index();

bool uses_slot(const proto::CommandBody& command, int slot) {
  const auto uses = [slot](const auto& body) {
    if constexpr (requires { body.slot; }) {
      return body.slot == slot;
    } else if constexpr (requires { body.open; }) {
      return body.open.slot == slot;
    } else if constexpr (requires { body.entries; }) {
      return std::ranges::count(body.entries, slot, &proto::RoundEntry::slot) > 0;
    } else {
      return false;
    }
  };
  return std::visit(uses, command);
}

}  // namespace

bool Blame::runs_alone(const Sequence& sequence) { return sequence.incident && sequence.incident->command == kRound; }

bool Blame::is_involved(const Sequence& sequence) const { return std::ranges::count(involved_, sequence.id) > 0; }

void Blame::start_step(const proto::CommandBody& command, const std::list<Sequence>& running) {
  step_ = {.command = command.index()};
  if (const auto* prefill = std::get_if<proto::Prefill>(&command)) {
    step_.begin = prefill->position;
    step_.end = prefill->position + static_cast<int>(prefill->tokens.size());
  }
  involved_.clear();
  for (const Sequence& sequence : running) {
    if (!uses_slot(command, sequence.open.slot)) continue;
    involved_.push_back(sequence.id);
    if (std::holds_alternative<proto::Repage>(command) || std::holds_alternative<proto::Snapshot>(command)) {
      step_.begin = sequence.committed;
      step_.end = sequence.committed + 1;
    }
  }
}

void Blame::finish_step(std::list<Sequence>& running, bool paused) {
  for (Sequence& sequence : running) {
    if (paused || !sequence.incident || !is_involved(sequence)) continue;
    const bool got_past = step_.command == sequence.incident->command && step_.end >= sequence.incident->end;
    if (got_past || step_.command == kRound) sequence.incident.reset();
  }
  involved_.clear();
}

Sequence* Blame::note_fault(std::list<Sequence>& running) {
  Sequence* culprit = nullptr;
  for (Sequence& sequence : running) {
    if (!is_involved(sequence)) continue;
    const std::optional<Incident> before = std::exchange(sequence.incident, step_);
    const bool repeats =
        before && before->command == step_.command && before->begin < step_.end && step_.begin < before->end;
    if (repeats && involved_.size() == 1) culprit = &sequence;
  }
  involved_.clear();
  return culprit;
}

}  // namespace tandem::engine
