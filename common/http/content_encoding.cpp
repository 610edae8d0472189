#include "common/http/content_encoding.hpp"

#define ZLIB_CONST
#include <fmt/format.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <memory>
#include <new>
#include <vector>

#include "common/ascii.hpp"
#include "common/http/wire.hpp"

namespace tandem::http {
namespace {

using Take = std::function<void(std::string_view)>;

constexpr std::size_t kPieceBytes = 64UL << 10U;

ProtocolError damaged(std::string_view format, const char* cause) {
  return {400, fmt::format("the request's body is not valid {} ({}); check its Content-Encoding", format,
                           cause != nullptr ? cause : "it is cut short")};
}

void unpack_gzip(std::string_view body, const Take& take) {
  constexpr int kEitherHeader = 32;  // gzip's or zlib's, which is what HTTP calls deflate.
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + kEitherHeader) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> owner(&stream, inflateEnd);
  std::vector<char> piece(kPieceBytes);
  int result = Z_OK;
  while (result != Z_STREAM_END || !body.empty()) {
    if (result == Z_STREAM_END) inflateReset(&stream);  // Another member follows.
    const auto offered = static_cast<uInt>(std::min(body.size(), kPieceBytes));
    stream.next_in = reinterpret_cast<const Bytef*>(body.data());
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = kPieceBytes;
    result = inflate(&stream, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END) throw damaged("gzip or deflate", stream.msg);
    body.remove_prefix(offered - stream.avail_in);
    take({piece.data(), kPieceBytes - stream.avail_out});
  }
}

void unpack_zstd(std::string_view body, const Take& take) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  std::vector<char> piece(kPieceBytes);
  ZSTD_inBuffer input{body.data(), body.size(), 0};
  for (bool in_frame = true; in_frame || input.pos < input.size;) {
    ZSTD_outBuffer output{piece.data(), piece.size(), 0};
    const std::size_t result = ZSTD_decompressStream(context.get(), &output, &input);
    if (ZSTD_isError(result) != 0) throw damaged("zstd", ZSTD_getErrorName(result));
    in_frame = result != 0;
    if (in_frame && input.pos == input.size && output.pos < output.size) throw damaged("zstd", nullptr);
    take({piece.data(), output.pos});
  }
}

}  // namespace

void unpack_body(std::string_view encoding, std::string_view body, const Take& take) {
  const std::string name = to_lower(encoding);
  if (name == "gzip" || name == "x-gzip" || name == "deflate") return unpack_gzip(body, take);
  if (name == "zstd") return unpack_zstd(body, take);
  throw ProtocolError(415,
                      fmt::format("the Content-Encoding {:.32} is not supported; use gzip, zstd or none", encoding));
}

}  // namespace tandem::http
