// Whatever the bytes, the decoder refuses them or gives a message that survives another round trip.
#include "common/error.hpp"
#include "proto/encoding.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace tandem::fuzz {
namespace {

using namespace proto;

template <typename Message, typename... Bodies>
void add_one_of_each(std::vector<std::string>& seeds, const std::variant<Bodies...>& /*types*/) {
  (seeds.push_back(encode(Message{1, Bodies{}})), ...);
}

template <typename Decode>
void check_round_trip(std::string_view input, Decode decode) {
  const std::string bytes = encode(decode(input));
  try {
    require(encode(decode(bytes)) == bytes, "a decoded message changes when it is sent on");
  } catch (const Error&) {
    require(false, "a decoded message cannot be sent on");
  }
}

}  // namespace

Corpus corpus() {
  std::vector<std::string> seeds{
      encode(Command{300, Prefill{.slot = 1, .position = 70'000, .tokens = {1, 200, 248'319}, .new_pages = {4}}}),
      encode(Command{2, Round{{{.draft_count = 4}, {.anchor = 9, .drafts = {7, 8}, .new_pages = {9}}}}}),
      encode(Command{3, Copy{{{Tier::kHost, Tier::kDisk, {1, 2}, {}, {.tokens = {5}}}}, {{.id = ~0ULL}}}}),
      encode(Reply{4, StepResult{.sequences = {{{1}, {{2, -0.5F, {{3, -1.5F}}}}}}}}),
      encode(Command{6, Prefill{.tokens = {1}, .sample = true, .mask = {1, 2, 3, 4}, .pictures = {{}}}}),
      encode(Reply{5, Failure{"out of memory"}})};
  add_one_of_each<Command>(seeds, Command{}.body);
  add_one_of_each<Reply>(seeds, Reply{}.body);
  // MessagePack's nil, true, an array, a map, and the starts of 64-bit numbers and of long strings and arrays.
  return {seeds, {"\xc0", "\xc3", "\x91", "\x81\xa1k", "\xcb", "\xcf", "\xd3", "\xdb", "\xdd"}};
}

void test_one_input(std::string_view input) {
  try {
    check_round_trip(input, decode_command);
  } catch (const Error&) {
    check_round_trip(input, decode_reply);
  }
}

}  // namespace tandem::fuzz
