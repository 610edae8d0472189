// How GGUF files name and change the tensors of a Qwen3.5 checkpoint.
#pragma once

#include <cstdint>
#include <string>

namespace tandem {

enum class ValueChange : std::uint8_t {
  kNone,
  kPlusOne,     ///< A zero-centred norm is stored as 1 + w.
  kNegativeExp  ///< A_log is stored as -exp(A_log).
};

/// With K key heads and R value heads for each, GDN value head R k + r is stored as head K r + k.
enum class Tiling : std::uint8_t {
  kNone,
  kRows,         ///< All rows belong to value heads.
  kRowsAfterQk,  ///< Query and key rows come first, in their own order.
  kColumns
};

struct GgufName {
  std::string name;
  ValueChange change = ValueChange::kNone;
  Tiling tiling = Tiling::kNone;
};

inline std::string gguf_block_prefix(int block) { return "blk." + std::to_string(block) + "."; }

/// `logical` is a name as ModelFile takes it, without a routed expert's id. The MTP layer is the block after the
/// model's `layers` layers.
GgufName gguf_name(const std::string& logical, int layers);

}  // namespace tandem
