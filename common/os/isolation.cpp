#include "common/os/isolation.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <thread>

#include "common/error.hpp"
#include "common/os/memory.hpp"

namespace tandem {
namespace {

constexpr std::size_t kComplaintBytes = 1024;
constexpr std::chrono::milliseconds kPollInterval{10};

/// Memory in which a child leaves the text of its exception, and after that its result.
using Report = std::shared_ptr<char>;

Report map_report(std::size_t result_bytes) {
  return std::reinterpret_pointer_cast<char>(map_for_children(kComplaintBytes + result_bytes));
}

[[noreturn]] void be_child(int index, const std::function<void(int, void*)>& body, char* report) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body(index, report + kComplaintBytes);
    std::_Exit(EXIT_SUCCESS);
  } catch (const std::exception& error) {
    std::string_view(error.what()).copy(report, kComplaintBytes - 1);
    std::_Exit(EXIT_FAILURE);
  }
}

/// Takes those that have ended out of `running`, and returns the first one's complaint.
std::optional<std::string> collect(std::map<pid_t, Report>& running) {
  for (auto child = running.begin(); child != running.end();) {
    int status = 0;
    if (waitpid(child->first, &status, WNOHANG) == 0) {
      ++child;
      continue;
    }
    const std::string complaint = child->second.get();
    child = running.erase(child);
    if (WIFSIGNALED(status)) return fmt::format("the check was ended by signal {}", WTERMSIG(status));
    if (status != 0) return complaint;
  }
  return std::nullopt;
}

}  // namespace

void run_in_children(int count, std::chrono::milliseconds patience, const std::function<void(int, void*)>& body,
                     void* result, std::size_t result_bytes) {
  std::fflush(nullptr);
  const Report first = map_report(result_bytes);
  std::map<pid_t, Report> running;
  std::optional<std::string> complaint;
  for (int index = 0; index < count && !complaint; ++index) {
    const Report report = index == 0 ? first : map_report(result_bytes);
    const pid_t pid = fork();
    if (pid == 0) be_child(index, body, report.get());
    if (pid > 0) running.emplace(pid, report);
    if (pid < 0) complaint = "cannot start a process for the check";
  }
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!running.empty() && !complaint) {
    std::this_thread::sleep_for(kPollInterval);
    complaint = collect(running);
    if (!complaint && !running.empty() && std::chrono::steady_clock::now() > deadline) {
      complaint = fmt::format("no answer within {:g} s", std::chrono::duration<double>(patience).count());
    }
  }
  // They are not waited for: one that is stuck in the driver may never end.
  for (const auto& [pid, report] : running) kill(pid, SIGKILL);
  if (complaint) throw Error(*complaint);
  std::memcpy(result, first.get() + kComplaintBytes, result_bytes);
}

}  // namespace tandem
