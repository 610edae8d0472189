#include "coordinator/cli/flags/vision_flags.hpp"

#include "tests/coordinator/cli/parsing.hpp"

namespace tandem::cli {
namespace {

TEST_CASE("The tower reserves room for the largest picture, and only with --vision") {
  CHECK(accepted({}).cluster.model.vision_cells == 0);
  CHECK(accepted({"--vision"}).cluster.model.vision_cells == 4096);
  CHECK(accepted({"--vision-max-tokens", "100", "--vision"}).cluster.model.vision_cells == 100);
  CHECK(accepted({"--vision", "--vision-max-tokens", "32768"}).cluster.model.vision_cells == 16384);
  CHECK(std::holds_alternative<EarlyExit>(parse({"--mmproj", "tower.gguf"})));
}

TEST_CASE("NInfer's flags for small cards keep their meaning") {
  const ServeOptions lean =
      accepted({"--embedding-host", "--vision", "--vision-residency", "cpu", "--vision-max-merged", "256"});
  CHECK(lean.cluster.memory.arrangement.embedding_on_host);
  CHECK(lean.cluster.memory.arrangement.tower_on_host);
  CHECK(lean.cluster.model.vision_cells == 256);
  CHECK(lean.flag_warnings.size() == 1);
  CHECK(accepted({"--vision", "--vision-residency", "resident"}).cluster.model.whole_tower);
  CHECK(std::holds_alternative<EarlyExit>(parse({"--vision-residency", "overlay"})));
}

TEST_CASE("URLs are fetched only on request, and hosts are named without ports") {
  CHECK(!accepted({"--vision"}).media.fetch.allowed);
  const ServeOptions options = accepted({"--vision", "--vision-urls", "--vision-url-hosts", "files.lan,fd00::7"});
  CHECK(options.media.fetch.private_hosts == std::vector<std::string>{"files.lan", "fd00::7"});
  CHECK(std::holds_alternative<EarlyExit>(parse({"--vision", "--vision-url-hosts", "files.lan"})));
  CHECK(std::holds_alternative<EarlyExit>(parse({"--vision", "--vision-urls", "--vision-url-hosts", "files.lan:80"})));
}

}  // namespace
}  // namespace tandem::cli
