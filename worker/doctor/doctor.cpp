#include "worker/doctor/doctor.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstdio>

#include "common/error.hpp"
#include "common/limits.hpp"
#include "common/model/synthetic_model.hpp"
#include "common/os/isolation.hpp"
#include "common/os/process.hpp"
#include "common/os/shared_library.hpp"
#include "kernels/cuda/devices.hpp"
#include "worker/device/device.hpp"
#include "worker/doctor/fat_binary.hpp"
#include "worker/doctor/findings.hpp"
#include "worker/doctor/host.hpp"
#include "worker/worker.hpp"

#ifdef TANDEM_CUDA
#include "worker/device/cuda/card_usage.hpp"
#endif

namespace tandem::worker::doctor {
namespace {

constexpr std::chrono::seconds kPatience{60};
constexpr std::size_t kDefaultRanks = 2;
/// The exchanges are those of the 27B.
constexpr int kWidth = 5120;
constexpr int kRows = 1024;

constexpr const char* kDriverAdvice =
    "Install NVIDIA's driver, 550 or later. A V100 needs 580 or earlier, with the proprietary kernel module and not "
    "the open one. A container needs --gpus all.";

using Text = std::array<char, 256>;

Text to_bytes(std::string_view text) {
  Text bytes{};
  text.copy(bytes.data(), bytes.size() - 1);
  return bytes;
}

struct Survey {
  std::array<Card, kMaxRanks> ranks{};
  std::size_t count = 0;
  Text problem{};  ///< With cards that cannot be used.
};

#ifdef TANDEM_CUDA
Card describe(const kernels::cuda::DeviceInfo& device) {
  Card card{device.index, to_bytes(device.name), device.compute_capability, device.total_bytes, device.free_bytes};
  try {
    const nvml::Card sensors(bus_id_of(device.index));
    card.health = sensors.health();
    card.bus = sensors.bus();
  } catch (const Error&) {  // The finding about the driver has said so.
  }
  return card;
}

Survey survey(std::vector<int> wanted) {
  const kernels::cuda::DeviceList found = kernels::cuda::list_devices();
  if (found.usable.empty()) throw Error(found.problem);
  if (wanted.empty()) {
    for (const auto& device : found.usable) wanted.push_back(device.index);
    wanted.resize(std::min(wanted.size(), kDefaultRanks));
  }
  Survey result{.problem = to_bytes(found.problem)};
  for (const int index : wanted) {
    const auto device = std::ranges::find(found.usable, index, &kernels::cuda::DeviceInfo::index);
    if (device == found.usable.end()) throw Error(fmt::format("--devices names GPU {}, which is not usable", index));
    result.ranks.at(result.count++) = describe(*device);
  }
  return result;
}
#else
Survey survey(const std::vector<int>& /*wanted*/) {
  throw Error("this build has no CUDA; rebuild with TANDEM_CUDA=on");
}
#endif

/// Runs the server's own start-up probe, in a process for each rank.
Route try_route(proto::Route kind, const std::vector<Card>& cards) {
  const std::string name(name_of(kind));
  const int ranks = static_cast<int>(cards.size());
  const OpenFile meeting_place("tandem-doctor", OpenFile::Mode::kInMemory);
  Route route{.name = name};
  try {
    const auto times = isolated<ProbeTimes>(ranks, kPatience, [&](int rank) {
      // Neither is torn down, since a peer may still be using its memory.
      static const auto device =
          open_device({rank, ranks, "cuda", cards[rank].index, "auto", meeting_place.descriptor()});
      static const Connection connection = device->connect({kind, kRows, kWidth});
      return connection.times;
    });
    route.latency_us = times.small_us;
    route.gigabytes_per_second = static_cast<double>(sizeof(Half)) * times.bulk_rows * kWidth / times.bulk_us / 1e3;
  } catch (const Error& error) {
    route.failure = error.what();
  }
  return route;
}

/// Runs the server's self-check on one card, for a rank of the synthetic 27B.
SelfCheck try_kernels(int card, int ranks) {
  constexpr int kDraftTokens = 1024;
  proto::Measure model;
  model.synthetic_layers = kFewestSyntheticLayers;
  model.vocab_size = make_synthetic_model(model.synthetic_layers)->config().vocab_rows;
  model.drafter = {.kind = proto::kDefaultDrafter, .vocabulary = integers_from(0, kDraftTokens)};
  const std::unique_ptr<Device> device = open_device({0, 1, "cuda", card, "auto"});
  Worker worker(*device, 0, ranks);
  worker.measure(model);
  const proto::Checked checked = worker.check({});
  return {checked.ops, checked.largest_error, to_bytes(fmt::to_string(fmt::join(checked.replacements, "; ")))};
}

Code open_library(Code code, std::initializer_list<const char*> names, const char* any_function) {
  code.origin = SharedLibrary(names, "it is missing").file_with(any_function);
  code.architectures = architectures_in(code.origin);
  return code;
}

class Examination {
 public:
  void check_driver() {
    if (const std::string hidden = diagnose_volta(read_host()); !hidden.empty()) {
      note({Verdict::kWarning, "driver", hidden});
    }
    try {
      note(judge_driver(isolated<Text>(1, kPatience, [](int) { return to_bytes(nvml::driver_version()); }).data()));
    } catch (const Error& error) {
      note({Verdict::kWarning, "driver", error.what(), kDriverAdvice});
    }
  }

  void check_cards(const std::vector<int>& devices) {
    try {
      const auto found = isolated<Survey>(1, kPatience, [&](int) { return survey(devices); });
      ranks_.assign(found.ranks.begin(), found.ranks.begin() + static_cast<std::ptrdiff_t>(found.count));
      for (const Finding& finding : judge_cards(ranks_)) note(finding);
      if (found.problem.front() != 0) note({Verdict::kWarning, "cards", found.problem.data()});
    } catch (const Error& error) {
      note({Verdict::kFailure, "cards", error.what(), "Without a GPU Tandem runs on the CPU, which is slow."});
    }
  }

  void check_kernels() {
    const int ranks = static_cast<int>(std::bit_floor(ranks_.size()));
    std::set<int> seen;
    for (const Card& card : ranks_) {
      if (!seen.insert(card.index).second) continue;
      const std::string subject = fmt::format("GPU {}", card.index);
      try {
        note(judge_self_check(subject,
                              isolated<SelfCheck>(1, kPatience, [&](int) { return try_kernels(card.index, ranks); })));
      } catch (const Error& error) {
        note({Verdict::kFailure, subject, error.what(), kMiscomputingAdvice});
      }
    }
  }

  void check_routes() {
    if (ranks_.size() < 2) return;
    using enum proto::Route;
    const std::array routes{try_route(kMailbox, ranks_), try_route(kHost, ranks_), try_route(kNccl, ranks_)};
    for (const Finding& finding : judge_routes(routes, ranks_)) note(finding);
  }

  void check_code() {
    const std::filesystem::path worker = own_program();
    note(judge_code({"kernels", worker, architectures_in(worker), true, "Build with TANDEM_CUDA=on and CUDA 12."},
                    ranks_));
    check_library({"cuBLAS", {}, {}, true, "Put cuBLAS 12 on LD_LIBRARY_PATH; 13 has no code for Volta."},
                  {"libcublas.so.12", "libcublas.so.13"}, "cublasCreate_v2");
    check_library({"NCCL", {}, {}, false, "For --collective nccl, put an NCCL built for CUDA 12 on LD_LIBRARY_PATH."},
                  {"libnccl.so.2"}, "ncclGetVersion");
  }

  bool conclude() const {
    constexpr std::array kConclusions{"All is well.", "Tandem can run on the GPUs, but see the warnings.",
                                      "Tandem cannot run on the GPUs until the failures are mended."};
    fmt::print("\n{}\n", kConclusions[static_cast<int>(worst_)]);
    return worst_ != Verdict::kFailure;
  }

 private:
  void check_library(const Code& code, std::initializer_list<const char*> names, const char* any_function) {
    try {
      note(judge_code(open_library(code, names, any_function), ranks_));
    } catch (const Error& error) {
      note({code.essential ? Verdict::kFailure : Verdict::kWarning, code.subject, error.what(), code.remedy});
    }
  }

  void note(const Finding& finding) {
    worst_ = std::max(worst_, finding.verdict);
    fmt::print("{}", to_text(finding));
    std::fflush(stdout);
  }

  std::vector<Card> ranks_;
  Verdict worst_ = Verdict::kFine;
};

}  // namespace

bool examine(const std::vector<int>& devices) {
  Examination examination;
  examination.check_driver();
  examination.check_cards(devices);
  examination.check_kernels();
  examination.check_routes();
  examination.check_code();  // Last, since it loads libraries that should not be forked.
  return examination.conclude();
}

}  // namespace tandem::worker::doctor
