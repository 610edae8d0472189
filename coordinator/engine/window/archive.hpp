// The conversations that outgrew the GPU, in host memory. It is apart from the prefix cache, so that an exact request
// never resumes from what was computed through a window.
#pragma once

#include <list>
#include <span>
#include <vector>

#include "coordinator/engine/cache/page_allocator.hpp"
#include "coordinator/engine/request.hpp"
#include "coordinator/plan/memory_plan.hpp"

namespace tandem::engine {

/// One conversation at a time is open. Room is made by dropping the others, the longest unused first, and then its own
/// older marks. Conversations that branch from each other share pages.
class Archive {
 public:
  /// A place to resume from.
  struct Mark {
    int length = 0;
    std::vector<int> state_pages{};
  };

  explicit Archive(const cluster::MemoryPlan& plan);

  /// The length of the deepest mark that leaves one of `keys` to read, or 0. An `owner` other than 0 sees only its own
  /// conversation, which no one else sees.
  [[nodiscard]] int find(std::span<const int> keys, RequestId owner) const;
  /// Opens a conversation that goes on from that mark, or an empty one.
  void open(std::span<const int> keys, RequestId owner);
  /// Drops the conversation of an owner other than 0.
  void forget(RequestId owner);
  void forget_open() { drop(conversations_.begin()); }

  // These are of the open conversation.
  /// The host page of each of its whole pages.
  [[nodiscard]] const std::vector<int>& pages() const { return conversations_.front().pages; }
  [[nodiscard]] const Mark& last_mark() const { return conversations_.front().marks.back(); }
  int add_page();
  /// Its pages must cover all whole pages of `keys`.
  const Mark& add_mark(std::span<const int> keys);

  [[nodiscard]] int used_pages() const { return allocator_.size() - allocator_.available(); }

 private:
  struct Conversation {
    RequestId owner = 0;
    std::vector<int> keys{};  ///< Up to its last mark.
    std::vector<int> pages{};
    std::vector<Mark> marks{};
  };
  using Place = std::list<Conversation>::const_iterator;

  struct Match {
    Place conversation;
    int length = 0;
  };

  [[nodiscard]] Match match(std::span<const int> keys, RequestId owner) const;
  void make_room(int count);
  void thin_out_marks();
  void drop(Place conversation);
  void drop_mark(std::size_t index);
  int allocate() { return first_page_ + allocator_.allocate(); }
  void retain(const std::vector<int>& pages);
  void release(const std::vector<int>& pages);

  int first_page_;
  int state_pages_;
  PageAllocator allocator_;
  std::list<Conversation> conversations_;  ///< The open one first.
};

/// In a long conversation, marks stay about this far apart. The last few stay however close they are.
inline constexpr int kMarkInterval = 65536;

}  // namespace tandem::engine
