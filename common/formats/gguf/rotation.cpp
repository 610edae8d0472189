#include "common/formats/gguf/rotation.hpp"

#include <algorithm>
#include <bit>

#include "common/error.hpp"

namespace tandem {
namespace {

std::string key(const std::string& name) { return "prism.hadamard." + name; }

[[noreturn]] void throw_other_rotation(const GgufFile& file, const std::string& name, const std::string& value) {
  throw Error(file.path().string() + " rotates its weights in a way that Tandem does not know (" + key(name) + " is " +
              value + "). Use another quantization of the model.");
}

/// An absent key has the first of the `known` values.
std::string choice(const GgufFile& file, const std::string& name, const std::vector<std::string>& known) {
  std::string value = file.has(key(name)) ? file.text(key(name)) : known.front();
  if (std::ranges::count(known, value) == 0) throw_other_rotation(file, name, value);
  return value;
}

}  // namespace

GgufRotation::GgufRotation(const GgufFile& file) : path_(file.path()) {
  if (!file.has(key("weight_names"))) return;
  if (const int version = file.integer_or(key("version"), 1); version != 1 && version != 2) {
    throw_other_rotation(file, "version", std::to_string(version));
  }
  choice(file, "transform", {"normalized-sylvester-walsh-hadamard"});
  choice(file, "axis", {"input-last-dimension"});
  size_ = file.integer(key("block_size"));
  if (size_ < 1 || size_ > kMaxHadamardSize || !std::has_single_bit(static_cast<unsigned>(size_))) {
    throw_other_rotation(file, "block_size", std::to_string(size_));
  }
  // A table's rows are restored by the transpose of the map that a matrix's input goes through, so one list serves.
  for (const char* list : {"weight_names", "inverse_weight_names"}) {
    if (!file.has(key(list))) continue;
    for (std::string& name : file.texts(key(list))) names_.insert(std::move(name));
  }
  untiled_ = file.integer_or(key("gdn_v_grouped"), 0) != 0;
  has_signs_ = choice(file, "sign_mode", {"explicit", "identity"}) == "explicit";
  if (has_signs_) read_signs(file);
}

void GgufRotation::read_signs(const GgufFile& file) {
  const std::vector<int> values = file.integers(key("sign_values"));
  if (!std::ranges::all_of(values, [](int sign) { return sign == 1 || sign == -1; })) {
    throw_damaged(path_, "its rotation has a sign that is neither 1 nor -1");
  }
  auto next = values.begin();
  for (const int width : file.integers(key("sign_widths"))) {
    if (width <= 0 || width > values.end() - next) throw_damaged(path_, "its rotation has too few signs");
    signs_[width].assign(next, next + width);
    next += width;
  }
  if (next != values.end()) throw_damaged(path_, "its rotation has too many signs");
}

InputMap GgufRotation::input_of(const std::string& name, int columns) const {
  if (!names_.contains(name)) return {};
  if (columns % size_ != 0)
    throw_damaged(path_, "the rows of tensor " + name + " are not whole blocks of its rotation");
  if (!has_signs_) return {.hadamard_size = size_};
  const auto signs = signs_.find(columns);
  if (signs == signs_.end()) throw_damaged(path_, "its rotation has no signs for tensor " + name);
  return {.factors = signs->second, .hadamard_size = size_};
}

}  // namespace tandem
