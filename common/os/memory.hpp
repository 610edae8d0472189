// Host memory, private or shared between processes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace tandem {

/// Page-aligned. It is unmapped with its last copy.
using SharedMemory = std::shared_ptr<std::byte>;

/// Zeroed pages that take up no memory until they are written, aligned to 256 bytes. Null if there is no room.
std::byte* map_zeroed_pages(std::size_t bytes);
void unmap_pages(std::byte* pages);

// These three throw Error.
SharedMemory map_for_reading(int descriptor, std::size_t bytes);
/// Sets the file's size to `file_bytes`, and maps a part of it that begins at a page's border.
SharedMemory grow_and_map(int descriptor, std::size_t file_bytes, std::size_t offset, std::size_t bytes);
/// Zeroed, and shared with the processes that this one forks later.
SharedMemory map_for_children(std::size_t bytes);

/// Gives shared pages back to the system, though their file stays. They read as zeros afterwards.
void discard_shared_pages(void* pages, std::size_t bytes);

// Like std::atomic's wait and notify_all, which work only within one process. The wait may end early.
void wait_for_change(std::uint32_t& shared_word, std::uint32_t seen);
void wake_waiters(std::uint32_t& shared_word);

/// What the process can still take without swapping or passing the limit of a control group.
std::size_t available_host_bytes();
std::size_t resident_bytes();

}  // namespace tandem
