// Flags and values of NInfer's that Tandem has no use for, so that a command line written for NInfer still starts.
#include <map>
#include <utility>

#include "coordinator/cli/flags/options.hpp"

namespace tandem::cli {
namespace {

using Warnings = std::vector<std::string>;

/// Lets a flag take more values, each of which stands for one of its own.
void add_stand_ins(Flag& flag, std::map<std::string, std::string> stand_ins, Warnings& warnings) {
  flag.store = [store = flag.store, name = flag.name, stand_ins = std::move(stand_ins),
                &warnings](const std::string& value) {
    const auto found = stand_ins.find(value);
    if (found == stand_ins.end()) return store(value);
    warnings.push_back(name + " " + value + " is not available, so " + found->second + " takes its place");
    store(found->second);
  };
}

}  // namespace

void add_ninfer_flags(Flags& flags, ServeOptions& options) {
  flags.group("For command lines of NInfer");
  Warnings& warnings = options.flag_warnings;
  const auto set_device = [&options](const std::string& text) {
    const auto device = static_cast<int>(to_whole(text, 0, kMaxInt));
    if (options.placement.devices.empty()) {
      options.placement.devices = {device};
    } else {
      options.flag_warnings.emplace_back("--device has no effect beside --devices");
    }
  };
  flags.custom("--device", "N", set_device, "Short for --devices N");
  flags.toggle(
      "--lm-head-draft",
      [&warnings] { warnings.emplace_back("--lm-head-draft has no effect: drafts always use a shortened head"); },
      "No effect; drafts always use a shortened head");
  for (const auto& [name, replacement] : {std::pair<std::string, std::string>{"--host-state-slots", "--host-kv-mib"},
                                          {"--device-state-slots", "--kv-capacity"}}) {
    const std::string reason = "saved states share the memory of " + replacement;
    const auto warn = [&warnings, warning = name + " has no effect: " + reason](const std::string& text) {
      to_whole(text, 0, kMaxInt);
      warnings.push_back(warning);
    };
    flags.custom(name, "N", warn, "No effect; " + reason);
  }
  flags.custom("--vision-max-merged", "N", flags.find("--vision-max-tokens")->store, "The same as --vision-max-tokens")
      .needs("--vision");
  add_stand_ins(*flags.find("--vision-residency"), {{"cpu", "overlay"}}, warnings);
  add_stand_ins(*flags.find("--kv-dtype"), {{"fp8", "int8"}, {"k8v4", "rk8v4"}, {"nvfp4", "rk4v4"}}, warnings);
}

}  // namespace tandem::cli
