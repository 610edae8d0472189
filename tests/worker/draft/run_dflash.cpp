// One rank of a model with a DFlash2 drafter, for tests/e2e/random_dflash.py, which describes the job and the result.
//
// Usage: run_dflash JOB cpu|native|volta RANK RANKS SHARED_FD
//
// The prompts start one after the other. Each chunk pauses after two layers, for a round of those that have started.
#include <cstdlib>
#include <iostream>
#include <nlohmann/json.hpp>

#include "tests/worker/choose_device.hpp"
#include "worker/draft/dflash_drafter.hpp"
#include "worker/worker.hpp"

namespace tandem::worker {
namespace {

using nlohmann::json;

constexpr int kSlotPages = 64;

class Job {
 public:
  Job(const json& job, const DeviceOptions& options)
      : job_(job), device_(open_device(options)), worker_(*device_, options.rank, options.ranks) {
    const int tokens = job.at("tokens");
    const int slots = static_cast<int>(job.at("prompts").size());
    worker_.measure({.model_path = job.at("model"),
                     .kv_type = KvType::kF16,
                     .vocab_size = tokens,
                     .drafter = {proto::DrafterKind::kDflash, job.at("drafter"), job.value("as_stored", false),
                                 integers_from(0, tokens)},
                     .speculative = true});
    worker_.load({.max_context = kSlotPages * kPageTokens,
                  .pages = slots * kSlotPages,
                  .slots = slots,
                  .prefill_chunk = job.at("chunk"),
                  .graph_bytes = std::uint64_t{1} << 28U},
                 [](double /*fraction*/) {});
  }

  json run() {
    for (const json& prompt : job_.at("prompts")) start(prompt);
    for (int i = 0; i < job_.at("rounds").get<int>(); ++i) run_round();
    return {{"rounds", rounds_}, {"saturations", device_->backend().saturations()}};
  }

 private:
  void start(const std::vector<int>& prompt) {
    const int slot = static_cast<int>(round_.entries.size());
    const int length = static_cast<int>(prompt.size());
    worker_.step({0, proto::Open{.slot = slot, .sampling = {.temperature = 0}}});
    proto::StepResult result;
    for (int begin = 0, end = 0; begin < length; begin = end) {
      end = std::min(begin + job_.at("chunk").get<int>(), length);
      proto::Prefill chunk{.slot = slot,
                           .position = begin,
                           .tokens = {prompt.begin() + begin, prompt.begin() + end},
                           .new_pages = integers_from(slot * kSlotPages, begin == 0 ? kSlotPages : 0),
                           .next_token = end < length ? prompt[end] : -1,
                           .sample = end == length,
                           .most_layers = 2,
                           .tokens_to_stop = length - end};
      worker_.step({0, chunk});
      if (slot > 0) run_round();
      chunk.new_pages.clear();
      chunk.first_layer = std::exchange(chunk.most_layers, 0);
      result = worker_.step({0, chunk});
    }
    round_.entries.push_back({.slot = slot,
                              .position = length,
                              .anchor = result.sequences[0].samples[0].token,
                              .draft_count = job_.at("drafts").at(slot),
                              .drafts = {},
                              .new_pages = {}});
    rounds_.emplace_back();
  }

  template <typename T>
  json download(const T* candidates, int first_row, int rows) {
    std::vector<std::array<T, kMaxSelectorCandidates>> values(rows);
    device_->backend().download(values.data(), candidates + std::ptrdiff_t{first_row} * kMaxSelectorCandidates,
                                std::span(values).size_bytes());
    return values;
  }

  void run_round() {
    const proto::StepResult result = worker_.step({0, round_});
    const kernels::DraftCandidates& candidates = dynamic_cast<const DflashDrafter&>(worker_.drafter()).candidates();
    const int width = std::ranges::max(round_.entries, {}, &proto::RoundEntry::draft_count).rows();
    for (proto::RoundEntry& entry : round_.entries) {
      const auto& [drafts, samples] = result.sequences[entry.slot];
      int kept = 0;
      while (kept < entry.draft_count && drafts[kept] == samples[kept].token) ++kept;
      if (!job_.at("verify")) kept = (3 * static_cast<int>(rounds_[entry.slot].size()) + 2) % entry.rows();
      rounds_[entry.slot].push_back(
          {{"position", entry.position},
           {"anchor", entry.anchor},
           {"drafts", drafts},
           {"accepted", kept},
           {"candidates", download(candidates.tokens, entry.slot * width + 1, entry.draft_count)},
           {"logits", download(candidates.logits, entry.slot * width + 1, entry.draft_count)}});
      entry.keep = kept + 1;
      entry.position += entry.keep;
      entry.anchor = samples[kept].token;
    }
  }

  const json& job_;
  std::unique_ptr<Device> device_;
  Worker worker_;
  proto::Round round_;
  std::vector<std::vector<json>> rounds_;  ///< By slot.
};

}  // namespace
}  // namespace tandem::worker

int main(int count, char** words) try {
  if (count != 6) throw std::invalid_argument("the arguments are JOB, KERNELS, RANK, RANKS and SHARED_FD");
  const nlohmann::json job = nlohmann::json::parse(words[1]);
  std::cout << tandem::worker::Job(job, tandem::worker::choose_device({words, words + count})).run() << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return EXIT_FAILURE;
}
