// One rank of a vision tower, for tests/e2e/random_tower.py.
//
// Usage: encode_pictures MMPROJ cpu|native|volta RANK RANKS SHARED_FD CELLS BUDGET_MIB [FILE WIDTH HEIGHT FRAMES]...
//
// It writes the embeddings of each FILE of RGB bytes to FILE.RANK. It prints the bytes that the tower plans and those
// that it takes, then each picture's milliseconds. A budget of 0 is the server's.
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "common/formats/open.hpp"
#include "common/os/mapped_file.hpp"
#include "tests/worker/choose_device.hpp"
#include "worker/vision/tower.hpp"

namespace tandem::worker {
namespace {

constexpr int kFirstPicture = 8;

void run(const std::vector<std::string>& words) {
  const DeviceOptions options = choose_device(words);
  const std::unique_ptr<Device> device = open_device(options);
  kernels::Backend& backend = device->backend();
  const std::unique_ptr<VisionFile> file = open_mmproj(words[1]);
  const int width = file->config().output_size;
  const CollectiveOptions limits{proto::Route::kAuto, options.backend == "cpu" ? kMaxRoundRows : 4096, width};
  const Connection connection = device->connect(limits);

  const TowerShape shape(file->config(), options.rank, options.ranks, std::stoi(words[6]));
  const std::size_t budget = words[7] == "0" ? kTowerBudget : std::stoull(words[7]) << 20U;
  const std::size_t used_before = device->used_bytes();
  Tower tower(backend, *connection.collective, limits, *file, shape, budget);
  if (options.backend != "cpu") tower.warm_up();
  backend.synchronize();
  const TowerBytes planned = Tower::bytes(shape, budget);
  std::cout << planned.weights + planned.buffers << " " << device->used_bytes() - used_before << "\n";

  for (std::size_t at = kFirstPicture; at + 3 < words.size(); at += 4) {
    const MappedFile rgb(words[at]);
    const std::string_view bytes = rgb.text();
    const Picture picture{.width = std::stoi(words[at + 1]),
                          .height = std::stoi(words[at + 2]),
                          .frames = std::stoi(words[at + 3]),
                          .rgb = {bytes.begin(), bytes.end()}};
    const auto start = std::chrono::steady_clock::now();
    const float* rows = tower.encode(picture);
    backend.synchronize();
    std::cout << std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() << "\n";

    std::string result(sizeof(float) * picture.cells() * width, '\0');
    backend.download(result.data(), rows, result.size());
    connection.collective->check();
    std::ofstream(words[at] + "." + words[3], std::ios::binary) << result;
  }
}

}  // namespace
}  // namespace tandem::worker

int main(int count, char** words) try {
  if (count < tandem::worker::kFirstPicture) throw std::invalid_argument("too few arguments");
  tandem::worker::run({words, words + count});
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return EXIT_FAILURE;
}
