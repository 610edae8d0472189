#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "coordinator/api/openai/openai.hpp"
#include "coordinator/text/reasoning_splitter.hpp"

namespace tandem::api {

/// The log-probabilities of the text that an answer begins with. Responses has no place for those of reasoning or
/// calls.
class TextLogprobs {
 public:
  TextLogprobs(const Tokenizer& tokenizer, bool starts_in_reasoning)
      : tokenizer_(tokenizer), splitter_(starts_in_reasoning) {}

  void add(const engine::Sample& sample) {
    if (tokenizer_.is_special(sample.token)) return;
    const std::size_t bytes = splitter_.push(tokenizer_.token_bytes(sample.token)).content.size();
    if (bytes == 0) return;
    starts_.push_back(answer_bytes_);
    samples_.push_back(sample);
    answer_bytes_ += bytes;
  }

  /// Of the tokens that start within these bytes of the answer.
  [[nodiscard]] Json between(std::size_t begin, std::size_t end) const {
    Json list = Json::array();
    for (auto start = std::ranges::lower_bound(starts_, begin); start != starts_.end() && *start < end; ++start) {
      list.push_back(describe_sample(tokenizer_, samples_[start - starts_.begin()]));
    }
    return list;
  }

 private:
  const Tokenizer& tokenizer_;
  ReasoningSplitter splitter_;
  std::vector<engine::Sample> samples_;
  std::vector<std::size_t> starts_;
  std::size_t answer_bytes_ = 0;
};

}  // namespace tandem::api
