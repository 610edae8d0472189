// Usage: decode_blocks GGUF_TYPE_ID < blocks > floats
#include <algorithm>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "common/quant/blocks.hpp"

int main(int argc, char** argv) {
  using namespace tandem;
  if (argc != 2) return 2;
  const auto info = std::ranges::find(kBlockInfos, std::stoi(argv[1]), &BlockInfo::gguf_id);
  if (info == kBlockInfos.end()) return 1;
  const std::string blocks(std::istreambuf_iterator<char>(std::cin), {});
  std::vector<float> values(blocks.size() / info->bytes * info->values);
  decode_blocks(kBlockTypes.at(info - kBlockInfos.begin()), reinterpret_cast<const std::byte*>(blocks.data()), values);
  std::cout.write(reinterpret_cast<const char*>(values.data()), std::ssize(std::as_bytes(std::span(values))));
}
