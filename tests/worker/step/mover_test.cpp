#include "worker/cache/mover.hpp"

#include "tests/common/formats/files.hpp"
#include "tests/worker/step/small_rank.hpp"

namespace tandem::worker {
namespace {

using enum proto::Tier;

struct RankWithMover : SmallRank {
  /// Returns the moves that failed.
  std::vector<int> transfer(const proto::Copy& command) {
    mover.run(command);
    proto::StepResult result;
    for (mover.report(result); result.transferring; mover.report(result)) mover.run(proto::Await{});
    return result.failed_moves;
  }

  ModelFolder folder;
  Mover mover{*backend, host, DiskStore(folder.path(), 1, 0, host.pool(kGpu).page_bytes())};
  proto::DiskEntry entry{.id = 5, .tokens = {1, 2, 3}};
};

TEST_CASE_FIXTURE(RankWithMover, "pages pass through every tier unchanged, in the order of the moves") {
  const std::array pages{fill(0, 10), fill(1, 20)};
  CHECK(transfer({{{kGpu, kHost, {0, 1}, {7, 3}},
                   {kHost, kDisk, {7, 3}, {}, entry},
                   {kDisk, kGpu, {}, {9, 8}, entry},
                   {kDisk, kHost, {}, {0, 1}, entry},
                   {kHost, kGpu, {1}, {4}}}})
            .empty());
  CHECK(std::array{read(kGpu, 9), read(kGpu, 8)} == pages);
  CHECK(read(kGpu, 4) == pages[1]);
}

TEST_CASE_FIXTURE(RankWithMover, "a copy that is waited for is done at once, even beside a transfer") {
  const std::vector<std::byte> page = fill(2, 30);
  mover.run(proto::Copy{{{kGpu, kDisk, {0}, {}, entry}}});
  mover.run(proto::Copy{.moves = {{kGpu, kHost, {2}, {6}}}, .wait = true});
  CHECK(read(kHost, 6) == page);
  check_error([&] { mover.run(proto::Copy{}); }, "one transfer");
}

TEST_CASE_FIXTURE(RankWithMover, "a file that is gone fails its own move alone") {
  const std::vector<std::byte> page = fill(0, 40);
  CHECK(transfer({{{kGpu, kDisk, {0}, {}, entry}}}).empty());
  CHECK(transfer({.moves = {{kDisk, kGpu, {}, {1}, entry}, {kGpu, kHost, {0}, {0}}}, .erasures = {entry}}) ==
        std::vector{0});
  CHECK(read(kHost, 0) == page);
  CHECK(transfer({}).empty());
}

TEST_CASE_FIXTURE(RankWithMover, "a move between pages that do not exist is refused") {
  for (const proto::Move& move : std::vector<proto::Move>{{kGpu, kHost, {kPages}, {0}},
                                                          {kHost, kGpu, {-1}, {0}},
                                                          {kGpu, kHost, {0, 1}, {0}},
                                                          {kGpu, kGpu, {0}, {1}},
                                                          {kGpu, kDisk, {0}, {}, entry}}) {
    check_error([&] { mover.run(proto::Copy{.moves = {move}, .wait = true}); }, "pages that exist");
  }
}

}  // namespace
}  // namespace tandem::worker
