// nvcc puts GPU code into the section .nv_fatbin: containers one after another, each a header and a run of images.
#include "worker/doctor/fat_binary.hpp"

#include <elf.h>

#include <cstring>

#include "common/limits.hpp"
#include "common/os/mapped_file.hpp"

namespace tandem::worker::doctor {
namespace {

constexpr std::uint32_t kContainerMagic = 0xBA55ED50;
constexpr std::uint64_t kContainerAlignment = 8;
constexpr std::uint16_t kMachineCode = 2;

struct Container {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_bytes;
  std::uint64_t bytes;  ///< After the header.
};

struct Image {
  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_bytes;
  std::uint64_t bytes;  ///< After the header.
  std::uint32_t unused[3];
  std::uint32_t architecture;
};

template <typename T>
T read(const MappedFile& file, std::uint64_t offset) {
  T value;
  std::memcpy(&value, file.slice(offset, sizeof(T)).data(), sizeof(T));
  return value;
}

/// Where a container or image that starts at `offset` ends.
template <typename Part>
std::uint64_t end_of(const MappedFile& file, std::uint64_t offset, const Part& part) {
  if (part.header_bytes < sizeof(Part)) throw_damaged(file.path(), "its GPU code has a header that is too short");
  return offset + part.header_bytes + file.slice(offset + part.header_bytes, part.bytes).size();
}

void add_architectures(const MappedFile& file, const Elf64_Shdr& section, std::set<int>& found) {
  const std::uint64_t end = section.sh_offset + file.slice(section.sh_offset, section.sh_size).size();
  for (std::uint64_t offset = section.sh_offset; offset + sizeof(Container) <= end;) {
    const auto container = read<Container>(file, offset);
    if (container.magic != kContainerMagic) {  // Padding.
      offset += kContainerAlignment;
      continue;
    }
    const std::uint64_t container_end = end_of(file, offset, container);
    for (offset += container.header_bytes; offset < container_end;) {
      const auto image = read<Image>(file, offset);
      if (image.kind == kMachineCode) found.insert(static_cast<int>(image.architecture));
      offset = end_of(file, offset, image);
    }
    offset = round_up(container_end, kContainerAlignment);
  }
}

}  // namespace

std::set<int> architectures_in(const std::filesystem::path& path) {
  const MappedFile file(path);
  if (!file.text().starts_with(ELFMAG "\2")) throw_damaged(path, "it is not a 64-bit ELF file");
  const auto header = read<Elf64_Ehdr>(file, 0);
  const auto section = [&](unsigned index) {
    return read<Elf64_Shdr>(file, header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  std::set<int> found;
  for (unsigned index = 0; index < header.e_shnum; ++index) {
    const std::uint64_t name = section(header.e_shstrndx).sh_offset + section(index).sh_name;
    if (name < file.size() && file.text().substr(name).starts_with(".nv_fatbin")) {
      add_architectures(file, section(index), found);
    }
  }
  return found;
}

}  // namespace tandem::worker::doctor
