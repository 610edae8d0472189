// Reads a DFlash2 drafter's geometry, and refuses one that Tandem would run wrongly.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "common/formats/gguf/container.hpp"
#include "common/model/dflash_file.hpp"
#include "common/model/model_file.hpp"

namespace tandem::dflash {

[[noreturn]] void throw_no_drafter(const std::filesystem::path& path, const std::string& content);

/// From the makers' config.json. For use inside use_json(). NInfer's converter checks the target's sizes and that
/// attention is not causal, and then leaves those out. For its configs, `implied` has the sizes.
DflashConfig read_config(const std::filesystem::path& path, const nlohmann::json& root,
                         const DflashConfig* implied = nullptr);
DflashConfig read_config(const GgufFile& file);

/// Returns `config` if the kernels can run it, and if it was made for a model like `target`.
DflashConfig checked(const std::filesystem::path& path, DflashConfig config, const ModelFile& target);

}  // namespace tandem::dflash
