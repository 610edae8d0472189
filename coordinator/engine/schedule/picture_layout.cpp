#include "coordinator/engine/schedule/picture_layout.hpp"

#include <algorithm>
#include <utility>

namespace tandem::engine {
namespace {

int end_of(const PlacedPicture& placed) { return placed.first_token + placed.picture->cells(); }

}  // namespace

PictureLayout::PictureLayout(std::vector<PlacedPicture> pictures) : pictures_(std::move(pictures)) {
  for (const auto& [first_token, picture] : pictures_) {
    offsets_.push_back(offsets_.back() + std::max(picture->cell_rows(), picture->cell_columns()) - picture->cells());
  }
}

void PictureLayout::hash_cells(std::span<int> prompt) const {
  constexpr int kHashBits = 30;
  for (const auto& [first_token, picture] : pictures_) {
    std::uint64_t bits = picture->digest;
    for (int& token : prompt.subspan(first_token, picture->cells())) {
      bits = bits * 0x9e3779b97f4a7c15 + 1;  // Each cell shows other bits of the digest.
      token = -1 - static_cast<int>(bits >> (64 - kHashBits));
    }
  }
}

std::size_t PictureLayout::count_before(int index) const {
  return std::ranges::upper_bound(pictures_, index, {}, end_of) - pictures_.begin();
}

int PictureLayout::rope_offset(int index) const {
  const std::size_t next = count_before(index);
  return offsets_[next] - (next < pictures_.size() ? std::max(0, index - pictures_[next].first_token) : 0);
}

bool PictureLayout::is_split_at(int length) const {
  const std::size_t next = count_before(length);
  return next < pictures_.size() && pictures_[next].first_token < length;
}

void PictureLayout::describe(proto::Prefill& chunk, std::uint64_t& encoded) const {
  const int begin = chunk.position;
  const int end = begin + static_cast<int>(chunk.tokens.size());
  chunk.rope_offset = rope_offset(begin);
  for (const auto& [first_token, picture] : std::span(pictures_).subspan(count_before(begin))) {
    if (first_token >= end) break;
    Picture& sent = chunk.pictures.emplace_back(first_token - begin).picture;
    sent = {picture->width, picture->height, picture->frames, {}, picture->digest};
    if (std::exchange(encoded, picture->digest) != picture->digest || picture->digest == 0) sent.rgb = picture->rgb;
  }
  if (chunk.pictures.empty()) return;

  for (int index = begin; index <= end; ++index) {
    const int position = index + rope_offset(index);
    int y = 0;
    int x = 0;
    if (is_split_at(index)) {
      const auto& [first_token, picture] = pictures_[count_before(index)];
      y = (index - first_token) / picture->cell_columns();
      x = (index - first_token) % picture->cell_columns();
    }
    chunk.rope_positions.insert(chunk.rope_positions.end(), {position, position + y, position + x});
  }
}

}  // namespace tandem::engine
