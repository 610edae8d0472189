#include "common/formats/json_fields.hpp"

#include <limits>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "common/formats/checks.hpp"
#include "common/os/mapped_file.hpp"

namespace tandem {
namespace {

using nlohmann::json;

class BadNumber : public std::runtime_error {
 public:
  explicit BadNumber(const json& value)
      : std::runtime_error(std::string("a size, count or id is ") +
                           (value.is_number() ? value.dump() : std::string("of type ") + value.type_name())) {}
};

}  // namespace

void use_json(const std::filesystem::path& path, std::string_view text, const std::function<void(const json&)>& use) {
  const auto problem = [](const json::exception& error) {
    const std::string_view message = error.what();  // It starts with the exception's id, in brackets.
    return message.substr(message.find(' ') + 1, 200);
  };
  try {
    use(json::parse(text));
  } catch (const json::parse_error& error) {
    throw_damaged(path, problem(error));
  } catch (const json::exception& error) {
    throw_unknown_layout(path, problem(error));
  } catch (const BadNumber& error) {
    throw_damaged(path, error.what());
  }
}

const json& member(const json& object, const char* key) {
  static const json kNull;
  const auto found = object.find(key);
  return found != object.end() ? *found : kNull;
}

int as_int(const json& number) {
  using Limits = std::numeric_limits<int>;
  const bool fits =
      number.is_number_integer() && number.get<double>() >= Limits::min() && number.get<double>() <= Limits::max();
  if (!fits) throw BadNumber(number);
  return number.get<int>();
}

std::uint64_t as_size(const json& number) {
  if (!number.is_number_unsigned()) throw BadNumber(number);
  return number.get<std::uint64_t>();
}

std::vector<std::uint64_t> as_sizes(const json& list) {
  std::vector<std::uint64_t> sizes;
  for (const json& number : list.get_ref<const json::array_t&>()) sizes.push_back(as_size(number));
  return sizes;
}

}  // namespace tandem
