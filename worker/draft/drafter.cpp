#include "worker/draft/drafter.hpp"

#include "common/formats/dflash/open.hpp"
#include "worker/draft/dflash_drafter.hpp"
#include "worker/draft/mtp_drafter.hpp"

namespace tandem::worker {

std::unique_ptr<Drafter> make_drafter(const proto::DrafterSpec& spec, const ModelFile& model, kernels::Backend& backend,
                                      int rank, int ranks) {
  if (spec.kind == proto::DrafterKind::kMtp) return make_mtp_drafter(spec.vocabulary, spec.as_stored);
  if (spec.kind != proto::DrafterKind::kDflash) return std::make_unique<Drafter>();
  auto file = spec.path.empty() ? make_synthetic_dflash(model.config()) : open_dflash(spec.path, model);
  return std::make_unique<DflashDrafter>(backend, std::move(file), spec, rank, ranks);
}

}  // namespace tandem::worker
