#include "coordinator/media/ffmpeg.hpp"

#include <fmt/format.h>

#include <utility>

#include "coordinator/media/codecs.hpp"

namespace tandem::media {
namespace {

// Formats that hold their own data. Playlists and the like would have FFmpeg open the files and URLs they name.
constexpr const char* kVideoFormats = "mov,matroska,avi,flv,mpeg,mpegts,ogg,gif";
constexpr const char* kPictureFormats =
    "mov,ico,bmp_pipe,tiff_pipe,jpegxl_pipe,j2k_pipe,pbm_pipe,pgm_pipe,ppm_pipe,pam_pipe,qoi_pipe,psd_pipe,pcx_pipe";

/// Four channels without compression, and room for the format's own bytes.
constexpr std::size_t kMaxConvertedBytes = 5 * kMaxSourcePixels;

auto ffmpeg_arguments(const char* formats, std::vector<std::string> before, std::vector<std::string> after) {
  return [formats, before = std::move(before), after = std::move(after)](const std::string& input) {
    std::vector<std::string> arguments = before;
    arguments.insert(arguments.end(), {"-v", "error", "-protocol_whitelist", "file", "-format_whitelist", formats,
                                       "-max_pixels", std::to_string(kMaxSourcePixels), "-i", "file:" + input});
    arguments.insert(arguments.end(), after.begin(), after.end());
    return arguments;
  };
}

}  // namespace

Tool video_tool(const std::string& program, std::vector<std::string> before, std::vector<std::string> after) {
  return {program, ffmpeg_arguments(kVideoFormats, std::move(before), std::move(after)),
          fmt::format("video needs FFmpeg, and {} is not on the server's PATH; install FFmpeg there", program),
          "FFmpeg failed ({}); send a whole MP4, MOV, WebM, MKV, AVI, FLV, MPEG, Ogg or GIF file"};
}

Image decode_with_ffmpeg(std::string_view file, const Deadline& deadline) {
  const Tool converter{
      "ffmpeg",
      ffmpeg_arguments(kPictureFormats, {"-nostdin"},
                       {"-frames:v", "1", "-pix_fmt", "rgba", "-c:v", "png", "-compression_level", "0", "-f",
                        "image2pipe", "pipe:1"}),
      "it is not a PNG, JPEG, WebP or GIF file; convert it to one of these, or install FFmpeg on the server",
      "it is not a PNG, JPEG, WebP or GIF file, and FFmpeg failed on it ({}); convert it to one of these"};
  return decode_image(ToolRun(converter, file, deadline).read_rest(kMaxConvertedBytes));
}

}  // namespace tandem::media
