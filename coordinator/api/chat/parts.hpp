// Reads a message's content. The protocols borrow each other's parts, so one reader knows them all.
#pragma once

#include <cstdint>
#include <string_view>

#include "coordinator/api/json.hpp"
#include "coordinator/text/conversation.hpp"

namespace tandem::api {

/// Between two texts that become one.
inline constexpr std::string_view kParagraph = "\n\n";

/// What becomes of a part that the model cannot be shown.
enum class Unreadable : std::uint8_t { kRefuse, kNote };
/// Clients resend their history forever, so only the user's newest message is refused.
inline Unreadable unreadable_in(Role role, bool last) {
  return role == Role::kUser && last ? Unreadable::kRefuse : Unreadable::kNote;
}

Content read_part(const Field& part, Unreadable unreadable);
/// Adds a part to the message's content, or to its reasoning if that is what an assistant's part holds.
void add_part(Message& message, const Field& part, Unreadable unreadable, std::string_view separator);
/// The same for a string, or a list of parts.
void add_content(Message& message, const Field& content, Unreadable unreadable, std::string_view separator);
/// A string, or a list of parts.
Content read_content(const Field& content, Unreadable unreadable, std::string_view separator = "");

void add_reasoning(Message& message, std::string_view text);
/// The template has no place for the flag, so the result's text says it.
void mark_failed(Message& result);

}  // namespace tandem::api
