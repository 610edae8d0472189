#include "coordinator/api/json_parser.hpp"

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "common/error.hpp"

namespace tandem::api {
namespace {

/// Keeps the values of all open objects and arrays on one stack, and moves them into their container when it closes.
class TreeBuilder final : public Json::json_sax_t {
 public:
  TreeBuilder() = default;
  TreeBuilder(const TreeBuilder&) = delete;
  TreeBuilder& operator=(const TreeBuilder&) = delete;
  ~TreeBuilder() override {
    for (Json& value : values_) dismantle(value);
  }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*source*/) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(Json::object()); }
  bool start_array(std::size_t /*size*/) override { return open(Json::array()); }

  bool key(string_t& name) override {
    keys_.push_back(std::move(name));
    return true;
  }

  bool end_array() override {
    const std::size_t first = open_.back() + 1;
    auto& items = values_[first - 1].get_ref<Json::array_t&>();
    items.assign(std::make_move_iterator(values_.begin() + static_cast<std::ptrdiff_t>(first)),
                 std::make_move_iterator(values_.end()));
    return close();
  }

  /// A repeated key keeps its first place and its last value.
  bool end_object() override {
    const std::size_t first = open_.back() + 1;
    const std::size_t count = values_.size() - first;
    auto& members = values_[first - 1].get_ref<Json::object_t&>();
    members.reserve(count);
    std::map<std::string_view, Json*> places;
    for (std::size_t index = 0; index < count; ++index) {
      const std::string& name = keys_[keys_.size() - count + index];
      Json*& place = places[name];
      if (place == nullptr) place = &members.emplace_back(name, nullptr).second;
      dismantle(*place);
      *place = std::move(values_[first + index]);
    }
    keys_.resize(keys_.size() - count);
    return close();
  }

  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const Json::exception& error) override {
    throw Error(error.what());
  }

  Json take() { return std::move(values_.front()); }

 private:
  template <typename Value>
  bool add(Value&& value) {
    values_.emplace_back(std::forward<Value>(value));
    return true;
  }

  bool open(Json container) {
    open_.push_back(values_.size());
    return add(std::move(container));
  }

  bool close() {
    values_.resize(open_.back() + 1);
    open_.pop_back();
    return true;
  }

  std::vector<Json> values_;
  std::vector<std::string> keys_;
  std::vector<std::size_t> open_;  ///< Where each open container is among the values.
};

}  // namespace

Json parse_json(std::string_view text) {
  TreeBuilder builder;
  Json::sax_parse(text, &builder);
  return builder.take();
}

void dismantle(Json& value) noexcept {
  if (!value.is_structured()) return;
  for (Json& child : value) dismantle(child);
  value.clear();
}

}  // namespace tandem::api
