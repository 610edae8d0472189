#include "coordinator/api/chat/reply_memory.hpp"

#include <filesystem>
#include <fstream>

#include "common/os/private_folder.hpp"
#include "tests/coordinator/api/fixture.hpp"

namespace tandem::api {
namespace {

using Ids = std::vector<int>;

constexpr int kOddToken = 259;  ///< Spells "ab", for which the tokenizer takes two.
const std::string kAsking = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n";
const std::string kNextTurn = "<|im_end|>\n<|im_start|>user\nMore";

Tokenizer odd_tokenizer() {
  TextAssets assets = byte_vocabulary();
  assets.tokens.insert(assets.tokens.end(), {"<tool_call>", "ab"});
  assets.added.push_back({.id = 258, .special = false});
  return Tokenizer(assets);
}

struct Remembering {
  /// Each @ stands for the odd token.
  [[nodiscard]] Ids spelled(const std::string& text) const {
    Ids ids = tokenizer.encode(text);
    std::ranges::replace(ids, int{'@'}, kOddToken);
    return ids;
  }

  void generate(ReplyMemory& memory, const std::string& reply) {
    Ids prompt = spelled(kAsking);
    memory.remember(memory.respell(prompt, pictures), spelled(reply + "<|im_end|>"));
  }

  Ids respelled(ReplyMemory& memory, const std::string& text) {
    Ids prompt = spelled(text);
    memory.respell(prompt, pictures);
    return prompt;
  }

  Tokenizer tokenizer = odd_tokenizer();
  std::vector<engine::PlacedPicture> pictures;
};

TEST_CASE_FIXTURE(Remembering, "a reply that comes back has the model's tokens and spacing") {
  ReplyMemory memory(tokenizer);
  generate(memory, "@ \n\n</think>\n@\n");
  const std::string history = kAsking + "ab\n</think>\n\nab" + kNextTurn;
  pictures = {{3, nullptr}, {static_cast<int>(spelled(history).size()) - 1, nullptr}};
  const Ids expected = spelled(kAsking + "@ \n\n</think>\n@\n" + kNextTurn);
  CHECK(respelled(memory, history) == expected);
  CHECK(pictures[0].first_token == 3);
  CHECK(pictures[1].first_token == std::ssize(expected) - 1);
}

TEST_CASE_FIXTURE(Remembering, "what the client has changed stays as it was sent") {
  ReplyMemory memory(tokenizer);
  generate(memory, "@\n</think>\n\n@ c<tool_call>@ 1");
  CHECK(respelled(memory, kAsking + "ab\n</think>\n\nab c\n\n<tool_call>ab 2" + kNextTurn) ==
        spelled(kAsking + "@\n</think>\n\n@ c<tool_call>ab 2" + kNextTurn));
  for (const std::string& other : {kAsking + "ab\n</think>\n\nab  c<tool_call>ab 1" + kNextTurn,
                                   "x" + kAsking + "ab\n</think>\n\nab c<tool_call>ab 1" + kNextTurn}) {
    CHECK(respelled(memory, other) == spelled(other));
  }
}

TEST_CASE_FIXTURE(Remembering, "a spelling that was needed outlasts the server, and damaged lines do no harm") {
  const PrivateFolder folder;
  const std::string history = kAsking + "ab" + kNextTurn;
  std::ofstream(folder.path() + "/replies-v1") << "7 -1 99999\nnonsense\n";
  {
    ReplyMemory memory(tokenizer, folder.path());
    generate(memory, "@");
    respelled(memory, history);
  }
  ReplyMemory later(tokenizer, folder.path());
  CHECK(respelled(later, history) == spelled(kAsking + "@" + kNextTurn));
}

}  // namespace
}  // namespace tandem::api
