#include "tests/worker/device/ranks.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <set>

#include "common/error.hpp"
#include "kernels/cuda/devices.hpp"

namespace tandem::worker::test {
namespace {

constexpr int kSkipped = 77;
constexpr unsigned kSecondsUntilHung = 120;

std::vector<kernels::cuda::DeviceInfo> usable_cards() {
#ifdef TANDEM_CUDA
  return kernels::cuda::list_devices().usable;
#else
  return {};
#endif
}

[[noreturn]] void be_rank(DeviceOptions options, int test_file, const std::function<void(const Rank&)>& body) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(kSecondsUntilHung);
  try {
    bool shares_card = false;
    if (on_gpu()) {
      const auto cards = usable_cards();
      if (cards.empty()) std::_Exit(kSkipped);
      options.device = cards[options.rank % cards.size()].index;
      shares_card = std::ssize(cards) < options.ranks;
    }
    const std::unique_ptr<Device> device = open_device(options);
    HostGroup group(test_file, options.rank, options.ranks);
    body({options.rank, options.ranks, *device, group, shares_card});
    group.barrier();
    std::_Exit(EXIT_SUCCESS);
  } catch (const std::exception& error) {
    std::cerr << "rank " + std::to_string(options.rank) + ": " + error.what() + "\n";
    std::_Exit(EXIT_FAILURE);
  }
}

/// The wait status of the first that fails, whose peers would wait for it forever; otherwise 0.
int await(std::set<pid_t> running) {
  int failure = 0;
  while (!running.empty()) {
    int status = 0;
    running.erase(wait(&status));
    if (status == 0 || failure != 0) continue;
    failure = status;
    for (const pid_t pid : running) kill(pid, SIGKILL);
  }
  return failure;
}

}  // namespace

bool on_gpu() {
  const char* name = std::getenv("TANDEM_TEST_BACKEND");
  if (name == nullptr || name == std::string("cpu")) return false;
  if (name == std::string("cuda")) return true;
  std::cerr << "Set TANDEM_TEST_BACKEND to cpu or cuda, not " << name << ".\n";
  std::_Exit(EXIT_FAILURE);
}

bool run_ranks(int count, const std::function<void(const Rank&)>& body) {
  const int device_file = memfd_create("device", 0);
  const int test_file = memfd_create("test", 0);
  DeviceOptions options{
      .ranks = count, .backend = on_gpu() ? "cuda" : "cpu", .kernels = "auto", .shared_fd = device_file};
  std::cout.flush();
  std::set<pid_t> running;
  for (; options.rank < count; ++options.rank) {
    const pid_t pid = fork();
    if (pid < 0) throw Error("cannot start a rank");
    if (pid == 0) be_rank(options, test_file, body);
    running.insert(pid);
  }
  close(device_file);
  close(test_file);

  const int status = await(running);
  if (WIFSIGNALED(status)) std::cerr << "A rank was ended by signal " << WTERMSIG(status) << ".\n";
  if (WIFEXITED(status) && WEXITSTATUS(status) == kSkipped) {
    std::cout << "Skipped: there is no usable GPU." << std::endl;
    std::_Exit(kSkipped);
  }
  return status == 0;
}

void expect(bool condition, const std::string& claim) {
  if (!condition) throw std::logic_error("expected " + claim);
}

void expect_error(const std::function<void()>& action, const std::string& words) {
  std::string message = "none";
  try {
    action();
  } catch (const Error& error) {
    message = error.what();
  }
  expect(message.find(words) != std::string::npos, "an error with '" + words + "', but got: " + message);
}

}  // namespace tandem::worker::test
