#include "coordinator/grammar/compiler.hpp"

#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <mutex>
#include <thread>
#include <utility>

#include "coordinator/grammar/structure.hpp"

namespace tandem::grammar {
namespace {

/// A state's mask can take 25 ms to work out. A grammar with more states gets each when a reply first reaches it.
constexpr double kMaxEagerStates = 512;
constexpr std::int64_t kCacheBytes = 128L << 20U;  ///< For either kind.
constexpr unsigned kMaxThreads = 8;

class GrammarConstraint final : public engine::Constraint {
 public:
  explicit GrammarConstraint(const xgrammar::CompiledGrammar& grammar)
      : matcher_(grammar), words_(xgrammar::GetBitmaskSize(grammar.GetTokenizerInfo().GetVocabSize())) {}

  /// The matcher never sees a stop token, after which it could not be asked again.
  bool accept(int token) override {
    const std::vector<int>& stops = matcher_.GetStopTokenIds();
    if (std::ranges::find(stops, token) != stops.end()) return stuck_ || matcher_.IsCompleted();
    return matcher_.AcceptToken(token);
  }

  bool fill_mask(std::span<std::uint32_t> words) override {
    DLTensor mask{.data = words.data(),
                  .device = {kDLCPU, 0},
                  .ndim = 1,
                  .dtype = xgrammar::GetBitmaskDLType(),
                  .shape = &words_,
                  .strides = nullptr,
                  .byte_offset = 0};
    std::ranges::fill(words, 0);
    matcher_.FillNextTokenBitmask(&mask);
    stuck_ = std::ranges::all_of(words, std::logical_not());
    if (stuck_) {
      for (const int stop : matcher_.GetStopTokenIds()) words[stop / 32] |= 1U << (stop % 32);
    }
    return true;
  }

 private:
  xgrammar::GrammarMatcher matcher_;
  std::int64_t words_;  ///< That cover the tokenizer. The model's vocabulary may be padded beyond it.
  bool stuck_ = false;  ///< The grammar has led into a branch that no text satisfies.
};

/// A token without bytes is one that no grammar allows.
xgrammar::TokenizerInfo index_vocabulary(const Tokenizer& tokenizer, const std::vector<int>& stop_tokens) {
  std::vector<std::string> bytes;
  bytes.reserve(tokenizer.size());
  for (int id = 0; id < tokenizer.size(); ++id) {
    bytes.emplace_back(tokenizer.is_special(id) ? "" : tokenizer.token_bytes(id));
  }
  return {bytes, xgrammar::VocabType::RAW, std::nullopt, stop_tokens};
}

}  // namespace

struct Compiler::State {
  const Tokenizer& tokenizer;
  std::vector<int> stop_tokens;
  std::once_flag indexed{};
  std::optional<xgrammar::GrammarCompiler> eager{};
  std::optional<xgrammar::GrammarCompiler> lazy{};
};

Compiler::Compiler(const Tokenizer& tokenizer, std::vector<int> stop_tokens)
    : state_(new State{tokenizer, std::move(stop_tokens)}) {}

Compiler::~Compiler() = default;

ConstraintSource Compiler::compile(const Shape& shape) {
  const Structure structure = describe(shape);
  std::call_once(state_->indexed, [this] {
    // Half of the cores stay free for the workers' launches.
    const auto threads = static_cast<int>(std::clamp(std::thread::hardware_concurrency() / 2, 1U, kMaxThreads));
    const xgrammar::TokenizerInfo vocabulary = index_vocabulary(state_->tokenizer, state_->stop_tokens);
    state_->eager.emplace(vocabulary, threads, true, kCacheBytes);
    state_->lazy.emplace(vocabulary, 1, true, kCacheBytes, true);
  });
  xgrammar::GrammarCompiler& compiler = structure.states <= kMaxEagerStates ? *state_->eager : *state_->lazy;
  try {
    return [grammar = compiler.CompileStructuralTag(structure.tag)] {
      return std::make_shared<GrammarConstraint>(grammar);
    };
  } catch (const std::exception& error) {
    throw Unenforceable(error.what());
  }
}

}  // namespace tandem::grammar
