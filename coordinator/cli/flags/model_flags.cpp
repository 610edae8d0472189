// Flags that say how a model is loaded and run.
#include "common/limits.hpp"
#include "common/yarn.hpp"
#include "coordinator/cli/flags/options.hpp"

namespace tandem::cli {
namespace {

constexpr int kDefaultDiskMib = 32768;

void add_rope_flags(Flags& flags, ModelOptions& options) {
  float& yarn_factor = options.cluster.model.yarn_factor;
  const auto choose = [&](const std::string& rope) {
    if (rope != "native" && rope != "yarn") throw BadFlag("must be native or yarn");
    yarn_factor = rope == "yarn" ? kMaxYarnFactor : 1;
    options.takes_files_yarn_factor = rope == "yarn";
  };
  const auto stretch = [&](const std::string& factor) {
    if (yarn_factor == 1) throw BadFlag("needs --rope yarn");
    yarn_factor = static_cast<float>(to_real(factor, 1, kMaxYarnFactor));
    options.takes_files_yarn_factor = false;
  };
  flags.custom("--rope", "native|yarn", choose,
               "yarn stretches the model's context, for every request [as the file says]");
  flags.custom("--yarn-factor", "X", stretch, "By how much, up to 4 [the file's factor, or 4]");
}

}  // namespace

void add_download_flags(Flags& flags, ModelOptions& options) {
  flags.group("Download");
  flags.toggle("--update-model", options.update_model, "Fetch a newer upload of a model that is in the hub cache");
}

void add_hardware_flags(Flags& flags, ModelOptions& options) {
  flags.group("Hardware");
  cluster::ClusterOptions& cluster = options.cluster;
  cluster::PlacementOptions& placement = options.placement;
  flags.choice("--backend", placement.backend, {"auto", "cuda", "cpu"}, "Where to compute [auto]");
  flags.automatic("--tp", placement.ranks, kMaxRanks, "Ranks that share the model [one a device, or 2]");
  flags.list("--devices", placement.devices, 0, kMaxInt, "The GPU of each rank; 0,0 puts two ranks on one");
  flags.choice("--collective", cluster.model.route, proto::kRouteNames, "How GPU ranks exchange sums [auto]");
  flags.choice("--kernels", cluster.kernels, {"auto", "native", "volta"},
               "Tensor-core instruction; volta forces the V100's on any card [auto]");
  flags.toggle("--no-cuda-graph", [&cluster] { cluster.cuda_graphs = false; }, "Launch each kernel by itself");
  flags
      .whole("--graph-memory-mib", cluster.memory.graph_mib, 1, kMaxInt,
             "GPU memory for a rank's CUDA graphs [96; 384 before driver 550]")
      .excludes("--no-cuda-graph");
  flags.choice("--self-check", cluster.self_check, {"auto", "always", "off"},
               "Check the GPU's kernels against the CPU; auto remembers a pass [auto]");
  flags.whole("--step-timeout-ms", cluster.step_timeout, 1, kMaxInt,
              "A step that takes longer counts as a hung worker [from the step's size]");
  flags.then([&cluster] {
    if (!cluster.cuda_graphs) cluster.memory.graph_mib = 0;
  });
  flags.then([&placement] {
    if (placement.backend == "cpu" && !placement.devices.empty()) {
      throw BadFlag("--devices names GPUs, but --backend is cpu");
    }
  });
}

void add_memory_flags(Flags& flags, ModelOptions& options) {
  flags.group("Memory");
  cluster::MemoryOptions& memory = options.cluster.memory;
  flags.automatic("--max-context", memory.max_context, kMaxTokens, "Tokens in a prompt and its reply [what fits]");
  flags.automatic("--kv-capacity", memory.kv_capacity, kMaxTokens, "Tokens of all requests together [what fits]");
  std::vector<std::string> kv_names(kKvTypeNames.begin(), kKvTypeNames.end());
  kv_names.emplace_back("bf16");
  flags.choice("--kv-dtype", kv_names, "How keys and values are stored; bf16 means f16 [int8]",
               [&type = options.cluster.model.kv_type](std::size_t index) {
                 type = index < kKvTypeNames.size() ? static_cast<KvType>(index) : KvType::kF16;
               });
  add_rope_flags(flags, options);
  flags.custom(
      "--quantize", "4|6|8",
      [&bits = options.cluster.model.quantize_bits](const std::string& text) {
        if (text != "4" && text != "6" && text != "8") throw BadFlag("must be 4, 6 or 8");
        bits = std::stoi(text);
      },
      "Round BF16, F16 and F32 matrices to this many bits while they load [off]");
  flags.automatic("--max-concurrency", memory.slots, kMaxSlots, "Requests that run together [8, or what fits]");
  flags.automatic("--prefill-chunk", memory.prefill_chunk, kMaxTokens, "Prompt tokens a step [4096, or what fits]");
  flags.automatic("--device-memory-mib", memory.rank_mib, kMaxInt, "The most that a rank uses [what is free]");
  flags.choice("--low-bit", memory.arrangement.low_bit, plan::kLowBitNames,
               "The form of 1- to 3-bit weights [auto: expanded where they fit and are faster so]");
  flags.toggle("--embedding-host", memory.arrangement.embedding_on_host,
               "Keep the embedding table in host memory [if memory is short]");
}

void add_cache_flags(Flags& flags, ModelOptions& options) {
  flags.group("Prefix cache");
  cluster::ClusterOptions& cluster = options.cluster;
  cluster.memory.prefix_reuse = true;
  cluster.memory.disk_mib = kDefaultDiskMib;
  flags.whole("--host-kv-mib", cluster.memory.host_mib, 0, kMaxInt,
              "Host memory for idle conversations [a quarter of what is free]");
  flags.text("--cache-dir", "DIR", cluster.cache_dir, "Keep conversations in this folder too [off]");
  flags.whole("--cache-dir-mib", cluster.memory.disk_mib, 1, kMaxInt, "The most that this model keeps there [32768]")
      .needs("--cache-dir");
  flags
      .toggle(
          "--no-prefix-reuse", [&cluster] { cluster.memory.prefix_reuse = false; }, "Read every prompt from its start")
      .excludes("--host-kv-mib")
      .excludes("--cache-dir");
  flags
      .toggle(
          "--kvmem", [&cluster] { cluster.memory.kvmem = true; },
          "Let a context exceed --kv-capacity, by keeping it in host memory; approximate")
      .excludes("--no-prefix-reuse");
  flags
      .whole("--kvmem-retrieve", cluster.memory.retrieve_tokens, 0, kMaxTokens,
             "Older tokens brought into view for a question [a third of the window]")
      .needs("--kvmem");
  flags.then([&cluster] {
    if (cluster.cache_dir.empty()) cluster.memory.disk_mib = 0;
  });
}

void add_drafter_flags(Flags& flags, ModelOptions& options, bool needs_model) {
  flags.group("Speculation");
  DrafterFiles& files = options.drafter_files;
  engine::SpeculationOptions& speculation = options.speculation;
  flags.choice("--spec", speculation.mode, {"off", "mtp", "dflash"},
               "The drafter [dflash with --draft-model, or else mtp if the model has the layer]");
  Flag& dflash = flags.text("--draft-model", "PATH", files.draft_model,
                            "A DFlash2 drafter: a folder, a GGUF file or a hub id [the one in a .ninfer model]");
  flags.toggle("--draft-as-stored", files.as_stored, "Do not round the drafter to 4 bits");
  Flag& mtp = flags.text("--mtp", "FILE", files.mtp_path, "A GGUF file with the MTP layer");
  flags.toggle("--mtp-as-stored", files.mtp_as_stored, "The same as --draft-as-stored, for the MTP layer alone");
  if (needs_model) {
    dflash.needs("MODEL");
    mtp.needs("MODEL");
  }
  flags.then([&files, &speculation] {
    if (speculation.mode != "dflash" && files.draft_model.empty() && speculation.draft_tokens > kMaxDrafts) {
      throw BadFlag("--draft-tokens above " + std::to_string(kMaxDrafts) + " needs --spec dflash");
    }
  });
}

void add_speculation_flags(Flags& flags, ModelOptions& options) {
  add_drafter_flags(flags, options);
  engine::SpeculationOptions& speculation = options.speculation;
  flags.automatic("--draft-tokens", speculation.draft_tokens, kMaxSequenceRows - 1,
                  "Drafts a round, up to 7, or 15 with dflash [auto]");
  flags.toggle("--no-lookup", [&speculation] { speculation.lookup = false; }, "Copy no drafts from the context");
}

}  // namespace tandem::cli
