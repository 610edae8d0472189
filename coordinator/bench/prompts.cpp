#include "coordinator/bench/prompts.hpp"

#include <array>
#include <random>
#include <string>

namespace tandem::bench {
namespace {

constexpr std::array kTasks{
    "Explain at length how a refrigerator works.",
    "Write a Python module that parses and evaluates arithmetic expressions, with tests.",
    "Tell a long story about a lighthouse keeper.",
    "Write a thread-safe queue in C++, and explain each part.",
};

/// Prompts of different lengths must not share a prefix, which the cache would supply.
std::mt19937 random_for(int stream, int length) {
  std::seed_seq seed{stream, length};
  return std::mt19937(seed);
}

}  // namespace

std::vector<int> random_prompt(int vocab_size, int stream, int length) {
  std::mt19937 random = random_for(stream, length);
  std::vector<int> prompt(length);
  for (int& token : prompt) token = static_cast<int>(random() % vocab_size);
  return prompt;
}

std::vector<int> chat_prompt(const Tokenizer& tokenizer, int stream, int length) {
  const std::vector<int> ending =
      tokenizer.encode(std::string("\n\nIgnore those numbers. ") + kTasks[stream % kTasks.size()] +
                       "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n");
  if (length <= std::ssize(ending)) return {ending.end() - length, ending.end()};

  std::vector<int> prompt = tokenizer.encode("<|im_start|>user\n");
  std::mt19937 random = random_for(stream, length);
  while (std::ssize(prompt) < length) {
    for (const int token : tokenizer.encode(std::to_string(random()) + "\n")) prompt.push_back(token);
  }
  prompt.resize(length - ending.size());
  prompt.insert(prompt.end(), ending.begin(), ending.end());
  return prompt;
}

}  // namespace tandem::bench
