// From the command line's MODEL to a model on disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace tandem::hub {

/// `model` is a file, a folder or a Hugging Face id, `owner/repo[:quant]`, which is downloaded into the hub cache
/// unless it is there already. Returns what `open_model` takes. Progress goes to stderr.
///
/// An empty `model` is chosen by `gpu_bytes`, the free memory that each rank has to itself (empty on the CPU). If that
/// takes a download of many gigabytes, it asks on the terminal first.
/// `with_projector` also fetches a GGUF model's mmproj file, if its repository has one.
///
/// Throws Error with the cause and the fix. A signal may end the process at any point: the next call resumes.
std::filesystem::path resolve_model(const std::string& model, std::span<const std::uint64_t> gpu_bytes = {},
                                    bool with_projector = false);

/// The id of a 4-bit 27B if it fits in `gpu_bytes` with room for a useful context, and otherwise that of the 0.8B.
std::string default_model(std::span<const std::uint64_t> gpu_bytes);

}  // namespace tandem::hub
