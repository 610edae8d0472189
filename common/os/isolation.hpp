// Runs code in child processes, so that a hang or a crash in it, such as a GPU driver's, is just an error.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <type_traits>

namespace tandem {

void run_in_children(int count, std::chrono::milliseconds patience, const std::function<void(int, void*)>& body,
                     void* result, std::size_t result_bytes);

/// Runs `body(index)` in `count` processes, and returns the first one's result. Throws Error if any of them throws,
/// dies or outlasts the patience.
template <typename Result>
  requires std::is_trivially_copyable_v<Result>
Result isolated(int count, std::chrono::milliseconds patience, const std::function<Result(int)>& body) {
  Result result{};
  const auto store = [&](int index, void* to) { *static_cast<Result*>(to) = body(index); };
  run_in_children(count, patience, store, &result, sizeof(result));
  return result;
}

}  // namespace tandem
