#include "coordinator/text/template_style.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>

#include "common/byte_order_mark.hpp"
#include "common/error.hpp"
#include "coordinator/text/python_text.hpp"

namespace tandem {
namespace {

using Release = TemplateStyle::Release;
using Publisher = TemplateStyle::Publisher;

struct PublishedTemplate {
  std::string_view name;
  TemplateStyle style;
  std::array<std::uint64_t, 2> fingerprints;  ///< Qwen's second revisions add only marks for training.
};

constexpr auto kPublished = std::to_array<PublishedTemplate>({
    {"qwen3.5-nothink", {.thinks_by_default = false}, {0x407BBCDEB62737B7}},
    {"qwen3.5", {}, {0xF07C510F47FBACA0}},
    {"qwen3.6", {Release::kQwen36}, {0x8AE3A8BC6E68F114, 0x6094BB4472289B56}},
    {"qwen3.8", {Release::kQwen38}, {0x8B6B0871C5DB260B, 0x7E76000A218B9289}},
    {"unsloth-qwen3.6", {Release::kQwen36, Publisher::kUnsloth}, {0x77679534B83745D6}},
    {"unsloth-qwen3.8", {Release::kQwen38, Publisher::kUnsloth}, {0xC802DE29CC4A52CD}},
    {"ninfer-qwen3.6", {Release::kQwen36, Publisher::kNinfer}, {0x9128EC86889384CF}},
    {"ninfer-qwen3.8", {Release::kQwen38, Publisher::kNinfer}, {0x7F0690AAA52A8F6C}},
});

/// 64-bit FNV-1a. It leaves out what editors and converters change: a byte-order mark, carriage returns and the space
/// around the source.
std::uint64_t fingerprint(std::string_view source) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const char byte : python::strip(without_byte_order_mark(source))) {
    if (byte != '\r') hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  }
  return hash;
}

/// Judges by the variable that each release introduced, and by the usual ways to give a variable its default.
TemplateStyle guess_style(std::string_view source) {
  const auto has = [&](std::string_view words) { return source.find(words) != std::string_view::npos; };
  TemplateStyle style;
  if (has("preserve_thinking")) style.release = Release::kQwen36;
  if (has("reasoning_effort")) style.release = Release::kQwen38;
  if (has("Unsloth fixes")) style.publisher = Publisher::kUnsloth;
  const bool always_closes_reasoning =
      !has("enable_thinking") && source.find("</think>", source.rfind("add_generation_prompt")) != std::string::npos;
  style.thinks_by_default = !always_closes_reasoning && !has("enable_thinking is defined and enable_thinking is true");
  style.preserves_thinking_by_default =
      has("preserve_thinking is undefined or") || has("preserve_thinking is defined else true");
  if (!has("default('xhigh')")) style.default_effort = ReasoningEffort::kMedium;
  return style;
}

}  // namespace

std::string TemplateStyle::name() const {
  constexpr std::array kPublishers{"", "Unsloth's ", "NInfer's "};
  constexpr std::array kReleases{"Qwen3.5", "Qwen3.6", "Qwen3.8"};
  return fmt::format("{}{}{}", kPublishers.at(static_cast<std::size_t>(publisher)),
                     kReleases.at(static_cast<std::size_t>(release)), thinks_by_default ? "" : " (thinking off)");
}

ReasoningEffort TemplateStyle::effort(std::optional<ReasoningEffort> asked) const {
  if (asked != ReasoningEffort::kHigh) return asked.value_or(default_effort);
  return publisher == Publisher::kUnsloth ? ReasoningEffort::kXhigh : ReasoningEffort::kMedium;
}

std::vector<std::string> template_names() {
  std::vector<std::string> names;
  for (const PublishedTemplate& published : kPublished) names.emplace_back(published.name);
  return names;
}

TemplateStyle find_template_style(std::string_view source, std::string_view name) {
  const std::uint64_t hash = fingerprint(source);
  for (const PublishedTemplate& published : kPublished) {
    if (name.empty() ? std::ranges::count(published.fingerprints, hash) > 0 : published.name == name) {
      return published.style;
    }
  }
  if (!name.empty()) throw Error(fmt::format("there is no chat template named {}", name));
  const TemplateStyle style = guess_style(source);
  spdlog::warn("{}; prompts follow the template of {}, unless --chat-template names another",
               source.empty() ? "the model has no chat template" : "the model's chat template is not a known one",
               style.name());
  return style;
}

}  // namespace tandem
