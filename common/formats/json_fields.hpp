// Checked access to the JSON in a model's files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

namespace tandem {

/// Calls `use` with the parsed text, so that a missing or mistyped field is reported with the file's name.
void use_json(const std::filesystem::path& path, std::string_view text,
              const std::function<void(const nlohmann::json&)>& use);

/// The member `key`, or null.
const nlohmann::json& member(const nlohmann::json& object, const char* key);

// For use inside use_json(). Unlike the library's conversions, these refuse what they would have to round or wrap.
int as_int(const nlohmann::json& number);
std::uint64_t as_size(const nlohmann::json& number);
std::vector<std::uint64_t> as_sizes(const nlohmann::json& list);

}  // namespace tandem
