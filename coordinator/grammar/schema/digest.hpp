// Values are compared by 64-bit digests, which a reply's text builds as it is written. Equal values have equal
// digests, so a collision can refuse a value but never lets a repeated or excluded one through.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace tandem::grammar {

using Json = nlohmann::json;
using Digest = std::uint64_t;
/// Holds every double, and every integer of 64 bits.
using Number = long double;

/// Also the digest of a type's only value, or of its empty one.
enum Type : unsigned { kNull = 1, kFalse = 2, kTrue = 4, kNumber = 8, kString = 16, kArray = 32, kObject = 64 };
inline constexpr unsigned kAnyType = 127;

/// Adds a character to a string, or an item to an array. The mixing is SplitMix64's.
constexpr Digest extend(Digest digest, Digest part) {
  digest = digest * 0x9E3779B97F4A7C15 + part + 1;
  digest = (digest ^ (digest >> 30U)) * 0xBF58476D1CE4E5B9;
  digest = (digest ^ (digest >> 27U)) * 0x94D049BB133111EB;
  return digest ^ (digest >> 31U);
}

/// The members' order does not count.
constexpr Digest add_member(Digest object, Digest name, Digest value) { return object + extend(name, value); }

Digest digest_of_string(std::string_view text);
Digest digest_of_number(Number number);
Digest digest_of(const Json& value);
Type type_of(const Json& value);

/// A set whose copies share their entries, so copying costs nothing. Digests are random, which keeps its tree shallow.
class DigestSet {
 public:
  [[nodiscard]] bool contains(Digest digest) const;
  void insert(Digest digest);
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  struct Entry;
  static std::shared_ptr<const Entry> with(const std::shared_ptr<const Entry>& tree, Digest digest);

  std::shared_ptr<const Entry> root_;
  std::size_t size_ = 0;
};

}  // namespace tandem::grammar
