#include "coordinator/cli/commands/with_server.hpp"

#include <spdlog/spdlog.h>

#include <atomic>
#include <random>
#include <thread>

#include "common/os/environment.hpp"
#include "common/os/signals.hpp"
#include "coordinator/cli/commands/serve.hpp"
#include "coordinator/cli/terminal/reply_printer.hpp"

namespace tandem::cli {
namespace {

std::atomic<bool> interrupted = false;  ///< By Ctrl-C.
std::atomic<bool> private_server_ended = false;

int work_with(const client::Server& server, const ClientWork& work) {
  catch_interrupts([](int /*signal*/) { interrupted = true; });
  try {
    const std::optional<std::string> model = client::await_model(server, cancelled);
    return model ? work(server, *model) : kExitInterrupted;
  } catch (const std::exception& error) {
    print_error(error.what());
    return kExitFailure;
  }
}

/// On a free port, and with a key that keeps the machine's other users out.
int with_private_server(ServeOptions options, const ClientWork& work) {
  std::random_device entropy;
  const std::string key = fmt::format("{:08x}{:08x}{:08x}{:08x}", entropy(), entropy(), entropy(), entropy());
  options.host = "127.0.0.1";
  options.port = 0;
  options.cluster.worker_metrics_port = 0;
  options.api_key = key;

  int code = kExitFailure;
  std::jthread client_thread;
  options.on_ready = [&](const std::string& url) {
    if (environment({"TANDEM_LOG"}).empty()) spdlog::set_level(spdlog::level::err);
    client_thread = std::jthread([&, url](const std::stop_token& stop) {
      const std::stop_callback notice(stop, [] { private_server_ended = true; });
      code = work_with({url, key}, work);
      request_stop();
    });
  };
  const int server_code = serve(std::move(options));
  client_thread = {};
  return server_code == 0 ? code : server_code;
}

}  // namespace

bool server_ended() { return private_server_ended; }

bool cancelled() { return interrupted || private_server_ended; }

void forget_interrupt() { interrupted = false; }

int with_server(const ServerChoice& choice, const ClientWork& work) {
  if (choice.own_server) return with_private_server(choice.server, work);
  const client::Server server{choice.url.empty() ? choice.local_url() : choice.url, choice.server.api_key};
  if (!choice.url.empty() || client::is_running(server)) return work_with(server, work);
  spdlog::info("No server answers at {}, so starting a private one", server.url);
  return with_private_server(choice.server, work);
}

}  // namespace tandem::cli
