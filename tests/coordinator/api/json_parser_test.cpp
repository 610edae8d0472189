#include "coordinator/api/json_parser.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "common/error.hpp"
#include "coordinator/api/errors.hpp"

namespace tandem::api {
namespace {

const std::vector<std::string> kDocuments{
    R"({"b":1,"a":[1.5,-2,null,true,{},[],"x"],"b":{"b":[{"c":0,"c":[1]},[[false]]]}})",
    R"([-9223372036854775809,0,-0,[9223372036854775807],[9223372036854775808],[18446744073709551616],-0.0])",
    R"([0.1,0.30000000000000004,2.2250738585072011e-308,1.7976931348623157e308,5e-324,1e-999,1E+2])",
    R"( {"k\n\u00e9": "a\"b\\c\/\ud83d\ude00\u0000", "": "é中😀"} )",
    "\xEF\xBB\xBF{\r\n\t\"a\": 7\r\n}\r\n",
    std::string("[]\0", 3),
    "7",
};

/// Numbers of different kinds can be equal, and print alike.
bool has_same_types(const Json& one, const Json& other) {
  if (one.type() != other.type() || one.size() != other.size()) return false;
  return !one.is_structured() || std::equal(one.begin(), one.end(), other.begin(), has_same_types);
}

void check_agreement(const std::string& text) {
  CAPTURE(text);
  const Json expected = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (expected.is_discarded()) {
    CHECK_THROWS_AS(parse_json(text), Error);
    return;
  }
  const Json parsed = parse_json(text);
  CHECK(to_text(parsed) == to_text(expected));
  CHECK(has_same_types(parsed, expected));
}

TEST_CASE("the parser agrees with Json's own on what is valid, and on what it means") {
  constexpr std::string_view kBytes = "{}[]\",:\\ \n-+.eE019uadn/\x01\x7F\x80\xC3\xED\xFF";
  std::mt19937 random(1);
  for (const std::string& document : kDocuments) {
    REQUIRE(Json::accept(document));
    check_agreement(document);
    for (int i = 0; i < 1000; ++i) {
      const std::size_t at = random() % document.size();
      const std::size_t removed = random() % 3;
      const std::size_t added = random() % 2;
      check_agreement(std::string(document).replace(at, removed, added, kBytes[random() % kBytes.size()]));
    }
  }
}

TEST_CASE("invalid JSON is refused with the cause and its place") {
  const std::pair<const char*, const char*> cases[] = {
      {"{\"a\": 1,\n \"b\": 2,}", "unexpected '}' at line 2, column 9"},
      {"{'a': 1}", "unexpected ''' at line 1, column 2"},
      {"{} x", "unexpected 'x' at line 1, column 4"},
      {"{\"a\": [1", "it ends before"},
      {"{\"a\": \"b\tc\"}", "the control character U+0009 at line 1, column 9 must be escaped"},
      {"{\"a\": \"caf\xE9 noir\"}", "the byte 0xE9 at line 1, column 11 is not UTF-8"},
      {R"({"a": "C:\data"})", "unexpected 'd' at line 1, column 11"},
      {"{\"a\": 1e999}", "a number is too large at line 1"},
  };
  for (const auto& [text, message] : cases) CHECK_THROWS_WITH_AS(parse_json(text), doctest::Contains(message), Error);
}

TEST_CASE("token ids are whole numbers within the vocabulary") {
  const auto read = [](const char* text) { return Field(parse_json(text)).token_ids(10); };
  CHECK(read("[0, 9, 3.0, 1e0]") == std::vector{0, 9, 3, 1});
  for (const char* text : {"[10]", "[-1]", "[1.5]", "[9.5]", "[-0.5]", "[1e300]", "[true]", "[\"1\"]", "[null]"}) {
    CAPTURE(text);
    CHECK_THROWS_AS(read(text), BadRequest);
  }
}

}  // namespace
}  // namespace tandem::api
