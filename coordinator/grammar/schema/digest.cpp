#include "coordinator/grammar/schema/digest.hpp"

#include <array>
#include <bit>
#include <nlohmann/json.hpp>

#include "coordinator/grammar/regex/characters.hpp"

namespace tandem::grammar {

Digest digest_of_string(std::string_view text) {
  Digest digest = kString;
  while (!text.empty()) digest = extend(digest, take_char(text));
  return digest;
}

/// Adding zero turns -0 into 0.
Digest digest_of_number(Number number) {
  const double rounded = static_cast<double>(number) + 0.0;
  const double rest = static_cast<double>(number - rounded) + 0.0;
  return extend(extend(kNumber, std::bit_cast<Digest>(rounded)), std::bit_cast<Digest>(rest));
}

Digest digest_of(const Json& value) {
  if (value.is_string()) return digest_of_string(value.get_ref<const std::string&>());
  if (value.is_number()) return digest_of_number(value.get<Number>());
  Digest digest = type_of(value);
  if (!value.is_structured()) return digest;
  for (auto part = value.begin(); part != value.end(); ++part) {
    const Digest inner = digest_of(*part);
    digest = value.is_array() ? extend(digest, inner) : add_member(digest, digest_of_string(part.key()), inner);
  }
  return digest;
}

Type type_of(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? kTrue : kFalse;
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_number() ? kNumber : value.is_string() ? kString : kNull;
}

struct DigestSet::Entry {
  Digest digest = 0;
  std::array<std::shared_ptr<const Entry>, 2> children{};  ///< The lower digests, and the higher.
};

bool DigestSet::contains(Digest digest) const {
  const Entry* entry = root_.get();
  while (entry != nullptr && entry->digest != digest) entry = entry->children[digest > entry->digest].get();
  return entry != nullptr;
}

void DigestSet::insert(Digest digest) {
  if (contains(digest)) return;
  root_ = with(root_, digest);
  ++size_;
}

std::shared_ptr<const DigestSet::Entry> DigestSet::with(const std::shared_ptr<const Entry>& tree, Digest digest) {
  auto copy = std::make_shared<Entry>(tree ? *tree : Entry{digest});
  if (tree) copy->children[digest > tree->digest] = with(tree->children[digest > tree->digest], digest);
  return copy;
}

}  // namespace tandem::grammar
