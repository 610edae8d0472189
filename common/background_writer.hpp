#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

namespace tandem {

/// Writes lines in order on a thread of its own, so that a slow or blocked destination holds up nobody else.
class BackgroundWriter {
 public:
  /// Takes a line, and how many were dropped just before it. It must not throw, and must own all that it uses, since a
  /// call that blocks outlives the writer.
  using Write = std::function<void(const std::string& line, std::size_t dropped)>;

  /// Lines are dropped while more than `max_bytes` wait.
  BackgroundWriter(Write write, std::size_t max_bytes);
  BackgroundWriter(const BackgroundWriter&) = delete;
  BackgroundWriter& operator=(const BackgroundWriter&) = delete;
  /// Flushes.
  ~BackgroundWriter();

  /// Any thread may call it.
  void add(std::string line);
  /// Waits until all lines are written, but no longer than two seconds.
  void flush();

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
};

}  // namespace tandem
