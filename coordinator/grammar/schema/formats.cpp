#include "coordinator/grammar/schema/formats.hpp"

#include <map>
#include <string>

namespace tandem::grammar {
namespace {

using FormatPatterns = std::map<std::string_view, std::string>;

/// RFC 3339, without the year 0 and leap seconds, which most readers reject.
void add_time_formats(FormatPatterns& patterns) {
  const std::string by_four = "(0[48]|[2468][048]|[13579][26])";
  const std::string date = R"(((?!0000)\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|)"
                           R"((0[13578]|1[02])-31)|(\d\d)" +
                           by_four + "|" + by_four + "00)-02-29)";
  const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = clock + R"(:[0-5]\d(\.\d+)?([Zz]|[+-])" + clock + ")";
  patterns["date"] = date;
  patterns["time"] = time;
  patterns["date-time"] = date + "[Tt]" + time;
  patterns["duration"] = R"(P(\d+W|(?=.)(\d+Y)?(\d+M)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?))";
}

/// RFCs 1123, 3986, 5321 and 6570.
void add_address_formats(FormatPatterns& patterns) {
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = "(" + octet + R"(\.){3})" + octet;
  const std::string group = "[0-9A-Fa-f]{1,4}";
  const std::string last_two = "(" + group + ":" + group + "|" + ipv4 + ")";
  std::string ipv6 = "(" + group + ":){6}" + last_two;
  for (int after = 0; after <= 7; ++after) {  // Groups after the "::", which stands for at least one.
    ipv6 += "|" + (after == 7 ? "" : "((" + group + ":){0," + std::to_string(6 - after) + "}" + group + ")?") + "::";
    ipv6 += after == 0 ? "" : after == 1 ? group : "(" + group + ":){" + std::to_string(after - 2) + "}" + last_two;
  }
  const std::string label = "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?";
  const std::string atom = "[\\w!#$%&'*+/=?^`{|}~-]+";
  patterns["ipv4"] = ipv4;
  patterns["ipv6"] = ipv6;
  patterns["hostname"] = label + "(\\." + label + ")*";
  patterns["email"] =
      "(" + atom + "(\\." + atom + R"re()*|"([ !#-\[\]-~]|\\[ -~])*")@)re" + label + "(\\." + label + ")*";

  const auto uri_char = [](const std::string& more) { return "([\\w.~!$&'()*+,;=" + more + "-]|%[0-9A-Fa-f]{2})"; };
  const std::string scheme = "[A-Za-z][A-Za-z0-9+.-]*:";
  const std::string authority = "//(" + uri_char(":") + "*@)?(\\[[0-9A-Fa-f:.]+\\]|" + uri_char("") + "*)(:\\d*)?";
  const std::string rest = "(" + authority + "(/" + uri_char(":@/") + "*)?|(?!//)" + uri_char(":@/") + "*)(\\?" +
                           uri_char(":@/?") + "*)?(#" + uri_char(":@/?") + "*)?";
  patterns["uri"] = scheme + rest;
  patterns["uri-reference"] = "(" + scheme + "|(?![^/?#]*:))" + rest;
  const std::string variable = R"(([\w.]|%[0-9A-Fa-f]{2})+(:[1-9]\d{0,3}|\*)?)";
  patterns["uri-template"] =
      R"(([^\0- "%<>\\^`{|}]|%[0-9A-Fa-f]{2}|\{[+#./;?&]?)" + variable + "(," + variable + ")*\\})*";
}

FormatPatterns make_format_patterns() {
  const std::string pointer = "(/([^~/]|~[01])*)*";
  FormatPatterns patterns = {{"uuid", "[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}"},
                             {"json-pointer", pointer},
                             {"relative-json-pointer", "(0|[1-9]\\d*)(#|" + pointer + ")"}};
  add_time_formats(patterns);
  add_address_formats(patterns);
  for (auto& [name, pattern] : patterns) pattern = "^(" + pattern + ")$";
  return patterns;
}

}  // namespace

std::string_view format_pattern(std::string_view format) {
  static const FormatPatterns patterns = make_format_patterns();
  const auto found = patterns.find(format);
  return found == patterns.end() ? std::string_view() : found->second;
}

}  // namespace tandem::grammar
