// The standard streams, below their buffers.
#pragma once

#include <chrono>
#include <cstdio>
#include <optional>
#include <string_view>

namespace tandem {

bool is_terminal(std::FILE* stream);

/// Whether standard input is a pipe or a file, rather than a terminal or nothing.
bool input_is_piped();
/// Whether standard input has a byte or ends within that time.
bool has_input_within(std::chrono::milliseconds patience);
/// Nothing at the end of standard input.
std::optional<char> read_input_byte();

/// Takes no lock of the C library's, so the process can exit while it blocks. What cannot be written is lost.
void write_to_stderr(std::string_view text);

}  // namespace tandem
