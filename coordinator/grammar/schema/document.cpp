#include "coordinator/grammar/schema/document.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "coordinator/grammar/regex/characters.hpp"

namespace tandem::grammar {
namespace {

constexpr std::size_t kMaxSchemaBytes = 1UL << 20U;
constexpr int kMaxSchemaDepth = 128;
constexpr std::size_t kMaxOmissions = 3;

/// The members of these keywords' values are schemas, under names that are not keywords.
bool holds_named_schemas(std::string_view keyword) {
  constexpr std::array kKeywords = {"properties",   "patternProperties", "dependentSchemas",
                                    "dependencies", "definitions",       "$defs"};
  return std::ranges::count(kKeywords, keyword) > 0;
}

bool holds_data(std::string_view keyword) {
  return keyword == "const" || keyword == "enum" || keyword == "default" || keyword == "examples";
}

const std::string* find_string(const Json& schema, std::string_view keyword) {
  const Json* value = find_keyword(schema, keyword);
  return value != nullptr ? value->get_ptr<const std::string*>() : nullptr;
}

/// RFC 3986's resolution, for a reference without a fragment.
std::string resolve_uri(std::string base, std::string_view reference) {
  if (reference.empty()) return base;
  if (reference.find(':') < reference.find('/')) return std::string(reference);
  const std::size_t host = base.find("//");
  const std::size_t path = host == base.npos ? 0 : std::min(base.find('/', host + 2), base.size());
  if (reference.starts_with('/')) return base.substr(0, path).append(reference);
  const auto drop_last_segment = [&] {
    base.resize(std::max(path, base.rfind('/') == base.npos ? 0 : base.rfind('/')));
  };
  drop_last_segment();
  for (; reference.starts_with("./") || reference.starts_with("../");
       reference.remove_prefix(reference.find('/') + 1)) {
    if (reference.starts_with("../")) drop_last_segment();
  }
  return base.append(base.empty() ? "" : "/").append(reference);
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool escape =
        text[i] == '%' && i + 2 < text.size() && hex_value(text[i + 1]) >= 0 && hex_value(text[i + 2]) >= 0;
    decoded += escape ? static_cast<char>(16 * hex_value(text[i + 1]) + hex_value(text[i + 2])) : text[i];
    if (escape) i += 2;
  }
  return decoded;
}

/// Prepends to `path` the way from `from` to `part`.
bool find_path(const Json& from, const Json& part, std::string& path) {
  if (&from == &part) return true;
  if (!from.is_structured()) return false;
  for (const auto& child : from.items()) {
    if (!find_path(child.value(), part, path)) continue;
    path.insert(0, "/" + child.key());
    return true;
  }
  return false;
}

bool is_described(const Json& part, bool holds_names, int depth) {
  if (!part.is_structured() || depth > kMaxSchemaDepth) return false;
  const std::string* description = holds_names ? nullptr : find_string(part, "description");
  if (description != nullptr && !description->empty()) return true;
  for (const auto& child : part.items()) {
    if (!holds_names && holds_data(child.key())) continue;
    if (is_described(child.value(), !holds_names && holds_named_schemas(child.key()), depth + 1)) return true;
  }
  return false;
}

}  // namespace

const Json* find_keyword(const Json& schema, std::string_view keyword) {
  const auto found = schema.find(keyword);
  return found == schema.end() || (found->is_null() && keyword != "const") ? nullptr : &*found;
}

Document::Document(std::string_view text, Budget& budget, std::vector<std::string>* omissions)
    : budget_(budget), omissions_(omissions) {
  if (text.size() > kMaxSchemaBytes) throw Unenforceable(fmt::format("it has more than {} bytes", kMaxSchemaBytes));
  budget.spend(text.size());
  root_ = std::make_unique<const Json>(Json::parse(text, nullptr, false));
  if (root_->is_discarded()) throw Unenforceable("it is not JSON");
  index(*root_, &targets_.emplace("", root_.get()).first->first, false, 0);
}

Document::~Document() = default;

/// `base` is null within data, where nothing is a keyword.
void Document::index(const Json& part, const std::string* base, bool holds_names, int depth) {
  if (!part.is_structured()) return;
  if (depth > kMaxSchemaDepth) throw Unenforceable(fmt::format("it nests more than {} levels deep", kMaxSchemaDepth));
  const bool is_schema = base != nullptr && !holds_names;
  if (is_schema) {
    const auto add_target = [&](std::string uri) {
      budget_.spend(uri.size());
      return &targets_.emplace(std::move(uri), &part).first->first;
    };
    if (const std::string* id = find_string(part, "$id"); id != nullptr && id->starts_with('#')) {
      add_target(*base + *id);
    } else if (id != nullptr) {
      base = add_target(resolve_uri(*base, id->substr(0, id->find('#'))));
    }
    for (const char* keyword : {"$anchor", "$dynamicAnchor"}) {
      if (const std::string* name = find_string(part, keyword)) add_target(*base + "#" + *name);
    }
    if (const std::string* name = find_string(part, "$dynamicAnchor")) ++dynamic_anchors_[*name];
    for (const char* keyword : {"$ref", "$dynamicRef"}) {
      if (const Json* reference = find_keyword(part, keyword)) bases_[reference] = base;
    }
    has_unevaluated_ |= part.contains("unevaluatedItems") || part.contains("unevaluatedProperties");
  }
  for (const auto& child : part.items()) {
    const std::string& key = child.key();
    index(child.value(), is_schema && holds_data(key) ? nullptr : base, is_schema && holds_named_schemas(key),
          depth + 1);
  }
}

const Json& Document::resolve(const Json& reference) const {
  if (!reference.is_string()) throw UnenforceableKeyword("a reference must be a string");
  const std::string_view text = reference.get_ref<const std::string&>();
  const std::size_t hash = std::min(text.find('#'), text.size());
  const auto base = bases_.find(&reference);
  const std::string uri = resolve_uri(base == bases_.end() ? "" : *base->second, text.substr(0, hash));
  const std::string fragment = percent_decoded(text.substr(std::min(hash + 1, text.size())));
  budget_.spend(uri.size() + text.size());
  const bool is_anchor = !fragment.empty() && !fragment.starts_with('/');
  const auto target = targets_.find(is_anchor ? uri + "#" + fragment : uri);
  if (target == targets_.end()) throw UnenforceableKeyword(fmt::format("{:.200} is not within the schema", text));
  if (is_anchor) {
    const std::string* dynamic = find_string(*target->second, "$dynamicAnchor");
    if (dynamic != nullptr && dynamic_anchors_.at(*dynamic) > 1) {
      throw UnenforceableKeyword(fmt::format("{:.200} names a $dynamicAnchor that occurs more than once", text));
    }
    return *target->second;
  }
  try {
    // Generators give parts an $id, and still write pointers that start at the top.
    const Json::json_pointer pointer(fragment);
    return (hash > 0 || target->second->contains(pointer) ? *target->second : *root_).at(pointer);
  } catch (const Json::exception&) {
    throw UnenforceableKeyword(fmt::format("{:.200} is not within the schema", text));
  }
}

void Document::give_up(const Json& part, std::string_view problem) const {
  constexpr std::size_t kStepsPerException = 1000;
  budget_.spend(kStepsPerException);
  if (omissions_ != nullptr && omissions_->size() >= kMaxOmissions) return;
  std::string path;
  find_path(*root_, part, path);
  std::string message = fmt::format("at #{:.200}, {}", path, problem);
  if (omissions_ == nullptr) throw Unenforceable(message);
  if (std::ranges::count(*omissions_, message) == 0) omissions_->push_back(std::move(message));
}

bool has_descriptions(std::string_view schema) { return is_described(Json::parse(schema, nullptr, false), false, 0); }

}  // namespace tandem::grammar
