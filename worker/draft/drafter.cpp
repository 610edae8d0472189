#include "worker/draft/drafter.hpp"

#include "worker/draft/mtp_drafter.hpp"

namespace tandem::worker {

std::unique_ptr<Drafter> make_drafter(const proto::Measure& settings) {
  if (settings.drafter == proto::DrafterKind::kMtp)
    return make_mtp_drafter(settings.draft_vocabulary, settings.mtp_as_stored);
  return std::make_unique<Drafter>();
}

}  // namespace tandem::worker
