// The tools of a chat: those that may be called, and when the model gets to see each.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "common/lru_cache.hpp"
#include "coordinator/api/json.hpp"
#include "coordinator/text/conversation.hpp"

namespace tandem::api {

std::string read_tool_name(const Field& tool);
/// A definition in the form that the template knows.
Json function_tool(const std::string& name, const Json& description, const Json& parameters);
/// A custom tool takes free text, which the model writes as the one parameter of a function.
Json custom_parameters(const Field& format);
/// That text, from the function's arguments.
std::string custom_input(const std::string& arguments);

class ToolSet {
 public:
  /// Takes the place of another of that name. Checks the limits; `source` is named in complaints.
  void add(const Field& source, const std::string& name, const Json& definition);
  /// Appends the definition to the tools of a conversation or a message, unless it is unknown or has been shown.
  void show(const std::string& name, std::vector<std::string>& place);

  /// As in Conversation, whether or not they have been shown.
  [[nodiscard]] const std::vector<std::string>& definitions() const { return definitions_; }
  /// Those of them that are marked `strict`.
  [[nodiscard]] const std::set<std::string>& strict() const { return strict_; }

 private:
  struct Entry {
    std::size_t index = 0;
    bool shown = false;
  };

  std::map<std::string, Entry> entries_;
  std::vector<std::string> definitions_;
  std::set<std::string> strict_;
};

/// The tools that conversations began with. Agents ask for a summary without tools, and since the prompt opens with
/// them, the whole conversation would be read again. Any thread may call it.
class ToolMemory {
 public:
  /// Remembers the conversation's tools. If it has none, gives it those that it had before, and returns true.
  /// A conversation is known by the client's `cache_key` and its messages up to the first reply.
  bool keep_or_restore(const std::string& cache_key, Conversation& conversation);

 private:
  static constexpr std::size_t kMaxBytes = 64UL << 20U;
  static constexpr std::size_t kMaxConversations = 4096;

  LruCache<std::size_t, std::shared_ptr<const std::vector<std::string>>> tools_{kMaxBytes, kMaxConversations};
};

}  // namespace tandem::api
