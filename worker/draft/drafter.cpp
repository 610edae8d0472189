#include "worker/draft/drafter.hpp"

#include "worker/draft/mtp_drafter.hpp"

namespace tandem::worker {

std::unique_ptr<Drafter> make_drafter(const proto::DrafterSpec& spec) {
  if (spec.kind == proto::DrafterKind::kMtp) return make_mtp_drafter(spec.vocabulary, spec.as_stored);
  return std::make_unique<Drafter>();
}

}  // namespace tandem::worker
