// Where a prompt's pictures lie, and the rotary positions that follow from that.
//
// At running position p, a picture's cell (y, x) gets (p, p + y, p + x), and the text after it goes on from p plus the
// picture's longer side.
#pragma once

#include <span>
#include <vector>

#include "coordinator/engine/request.hpp"

namespace tandem::engine {

class PictureLayout {
 public:
  explicit PictureLayout(std::vector<PlacedPicture> pictures);

  /// Replaces each cell's token by a negative number that depends on its picture's content.
  void hash_cells(std::span<int> prompt) const;
  /// The rotary position of the token at `index`, less that index. For a cell it is the first of its three.
  [[nodiscard]] int rope_offset(int index) const;
  /// Whether a cut at `length` falls inside a picture.
  [[nodiscard]] bool is_split_at(int length) const;
  /// Fills in a chunk's pictures and rotary positions. `encoded` is the digest of the picture that the workers encoded
  /// last, before the chunk and after it.
  void describe(proto::Prefill& chunk, std::uint64_t& encoded) const;

 private:
  /// How many pictures end at or before `index`.
  [[nodiscard]] std::size_t count_before(int index) const;

  std::vector<PlacedPicture> pictures_;
  std::vector<int> offsets_{0};  ///< Of the text before each picture, and after the last.
};

}  // namespace tandem::engine
