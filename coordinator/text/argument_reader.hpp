#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace tandem {

enum class ArgumentProgress : std::uint8_t { kOpen, kComplete, kInvalid };

/// Reads the arguments of one call that a grammar binds, exactly as that grammar does. It takes the bytes from the
/// first tag to the end of </function>, and appends the JSON that each makes certain. A copy reads on by itself.
using ArgumentReader = std::function<ArgumentProgress(char byte, std::string& json)>;
/// By the tools' names.
using ArgumentReaders = std::map<std::string, ArgumentReader, std::less<>>;

}  // namespace tandem
