#include "kernels/cuda/packed_weights.hpp"

#include "common/error.hpp"
#include "kernels/cuda/compact_weights.hpp"
#include "kernels/cuda/encoding_choice.cuh"
#include "kernels/cuda/packing_kernels.cuh"

namespace tandem::kernels::cuda {
namespace {

void expand_segment(const Context& context, const Segment& segment, Half* matrix, const Embed& op) {
  if (segment.compact) return expand_compact(context, segment, matrix, op);
  with_encoding(segment.type,
                [&]<typename Encoding>(Encoding) { launch_expand<Encoding>(context, segment, matrix, op); });
}

Alphabet alphabet_of(const Coding& coding) {
  Alphabet alphabet{.zero = static_cast<float>(coding.zero), .extended = coding.short_groups || coding.offsets};
  for (int i = 0; i < 16; ++i) alphabet.magnitudes[i / 4] |= std::abs(coding.table[i]) << (i % 4 * 8);
  return alphabet;
}

}  // namespace

std::size_t Segment::packed_bytes(int count) const {
  return std::size_t{1} * record_bytes * row_records * ceil_div(count, kSlabRows);
}

Segment make_segment(const SourceRow& first, int first_row, int columns) {
  Segment segment{first.type, first_row, 0, columns, first.input};
  if (const std::optional<Coding> coding = coding_of(first.type)) segment.alphabet = alphabet_of(*coding);
  with_encoding(first.type, [&]<typename Encoding>(Encoding) {
    segment.row_records = columns / kRecordColumns<Encoding>;
    segment.record_bytes = sizeof(typename Encoding::Record);
    if constexpr (requires { Encoding::kExtensionBytes; }) {
      if (!segment.alphabet.extended) segment.record_bytes -= Encoding::kExtensionBytes;
    }
  });
  return segment;
}

void pack(const Context& context, const Segment& segment, const std::byte* rows, std::size_t row_bytes) {
  if (segment.compact) return pack_compact(context, segment, rows, row_bytes);
  with_encoding(segment.type,
                [&]<typename Encoding>(Encoding) { launch_pack<Encoding>(context, segment, rows, row_bytes); });
}

void expand(const Context& context, const PackedWeights& weights, Half* out) {
  for (const Segment& segment : weights.segments) expand_segment(context, segment, out, {});
}

Partials embed(const Context& context, const Embed& op) {
  const auto& table = static_cast<const PackedWeights&>(*op.table);
  if (table.segments.size() != 1) throw Error("the rows of an embedding table must be of one type");
  const Segment& segment = table.segments.front();
  expand_segment(context, segment, nullptr, op);
  if (segment.input >= 0) restore_rows(context, table.inputs[segment.input], op.scratch, op.rows, table.columns);
  return {op.scratch, table.columns};
}

}  // namespace tandem::kernels::cuda
