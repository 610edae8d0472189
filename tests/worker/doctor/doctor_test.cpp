#include <doctest/doctest.h>
#include <elf.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "common/error.hpp"
#include "common/os/isolation.hpp"
#include "worker/doctor/fat_binary.hpp"
#include "worker/doctor/findings.hpp"

namespace tandem::worker::doctor {
namespace {

using namespace std::chrono_literals;
using doctest::Contains;

std::vector<Card> two_sound_v100s() {
  Card card{.name = {"Tesla V100-SXM2-16GB"},
            .compute_capability = 70,
            .total_bytes = 16UL << 30U,
            .free_bytes = 15500UL << 20U};
  card.health.celsius = 40;
  card.health.limit_milliwatts = card.health.default_limit_milliwatts = 300'000;
  card.health.throttling = nvml::kPowerCap.bits;
  card.bus = {3, 16, 6};
  std::vector cards(2, card);
  cards[1].index = 1;
  return cards;
}

/// The text of those that are not fine.
std::string complaints(const std::vector<Finding>& findings) {
  std::string text;
  for (const Finding& finding : findings) {
    CHECK(finding.advice.empty() == (finding.verdict == Verdict::kFine));
    if (finding.verdict != Verdict::kFine) text += to_text(finding);
  }
  return text;
}

bool says(const std::vector<Finding>& findings, const char* words) {
  return complaints(findings).find(words) != std::string::npos;
}

TEST_CASE("each ailment of a card is named") {
  std::vector<Card> cards = two_sound_v100s();
  CHECK(complaints(judge_cards(cards)).empty());
  CHECK(says(judge_cards(std::span(cards).first(1)), "one rank"));

  cards[0].free_bytes = 9UL << 30U;
  cards[0].health.throttling = nvml::kHardware.bits;
  cards[0].health.limit_milliwatts = 150'000;
  cards[0].bus = {3, 4, 0};
  cards[1].name = {"Tesla T4"};
  cards[1].health.celsius = 87;
  cards[1].health.uncorrected_errors = 2;
  for (const char* words : {"9.0 of 16.0 GiB", "power cables", "--power-limit=300", "PCIe 3.0 x4, no NVLink", "87 C",
                            "FAILED   GPU 1    2 uncorrected", "they differ"}) {
    CHECK_MESSAGE(says(judge_cards(cards), words), std::string(words));
  }
}

TEST_CASE("a driver must know CUDA 12, and should have small graphs") {
  CHECK(judge_driver("550.54.14").verdict == Verdict::kFine);
  CHECK(judge_driver("525.60.13").verdict == Verdict::kWarning);
  CHECK(judge_driver("470.256.02").verdict == Verdict::kFailure);
}

TEST_CASE("a self-check that needed a stand-in is a warning") {
  CHECK(complaints({judge_self_check("GPU 0", {20, 0.001})}).empty());
  CHECK(says({judge_self_check("GPU 0", {20, 0.001, {"it passes without cuBLAS"}})}, "without cuBLAS"));
}

TEST_CASE("code without sm_70 matters on Volta") {
  std::vector<Card> cards = two_sound_v100s();
  Code code{"cuBLAS", "libcublas.so.13", {75, 90}, true, "Get 12."};
  CHECK(judge_code(code, cards).verdict == Verdict::kFailure);
  code.essential = false;
  CHECK(judge_code(code, cards).verdict == Verdict::kWarning);
  cards[0].compute_capability = cards[1].compute_capability = 90;
  CHECK(judge_code(code, cards).verdict == Verdict::kFine);
  code.architectures.insert(70);
  CHECK(judge_code(code, two_sound_v100s()).verdict == Verdict::kFine);
}

TEST_CASE("a broken or slow link is a warning while another route works") {
  const std::vector<Card> cards = two_sound_v100s();
  std::vector<Route> routes{{"mailbox", "", 8, 40}, {"host", "", 20, 6}};
  CHECK(complaints(judge_routes(routes, cards)).empty());
  routes[0].gigabytes_per_second = 1;
  CHECK(says(judge_routes(routes, cards), "crawls"));
  CHECK(complaints(judge_routes(routes, std::vector(2, cards[0]))).empty());
  routes[0].failure = "data arrived corrupted";
  CHECK(says(judge_routes(routes, cards), "IOMMU"));
  CHECK_FALSE(says(judge_routes(routes, cards), "FAILED"));
  routes[1].failure = "out of memory";
  CHECK(says(judge_routes(routes, cards), "FAILED"));
}

TEST_CASE("a check that throws, dies or hangs in any process gives an error") {
  CHECK(isolated<int>(2, 1min, [](int index) { return 10 + index; }) == 10);
  const auto beside_a_waiting_peer = [](std::chrono::milliseconds patience, void (*action)()) {
    isolated<int>(2, patience, [&](int index) {
      if (index == 1) action();
      return pause();
    });
  };
  CHECK_THROWS_WITH_AS(beside_a_waiting_peer(1min, [] { throw Error("no link"); }), "no link", Error);
  CHECK_THROWS_WITH_AS(beside_a_waiting_peer(1min, [] { std::raise(SIGKILL); }), Contains("signal 9"), Error);
  CHECK_THROWS_WITH_AS(beside_a_waiting_peer(20ms, [] {}), Contains("no answer"), Error);
}

template <typename T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string image(std::uint32_t kind, std::uint32_t architecture) {
  return bytes_of(std::array<std::uint32_t, 10>{kind, 32, 8, 0, 0, 0, 0, architecture});
}

std::string container(const std::string& images) {
  return bytes_of(std::array<std::uint32_t, 4>{0xBA55ED50, 0x100001, static_cast<std::uint32_t>(images.size())}) +
         images;
}

std::set<int> architectures_in_section(const std::string& section) {
  const std::string names(".nv_fatbin\0", 11);
  Elf64_Ehdr header{.e_ident = ELFMAG "\2"};
  header.e_shoff = sizeof(header);
  header.e_shnum = 2;
  const std::size_t start = sizeof(header) + 2 * sizeof(Elf64_Shdr);
  const Elf64_Shdr strings{.sh_name = 10, .sh_offset = start + section.size()};
  const Elf64_Shdr code{.sh_offset = start, .sh_size = section.size()};
  const auto path = std::filesystem::temp_directory_path() / ("tandem-doctor-test-" + std::to_string(getpid()));
  const std::shared_ptr<void> remover(nullptr, [&](void*) { std::filesystem::remove(path); });
  std::ofstream(path) << bytes_of(header) << bytes_of(strings) << bytes_of(code) << section << names;
  return architectures_in(path);
}

TEST_CASE("machine code is found in every container, and PTX does not count") {
  const std::string sound = container(image(2, 70) + image(1, 80)) + std::string(8, 0) + container(image(2, 90));
  CHECK(architectures_in_section(sound) == std::set{70, 90});
  CHECK_THROWS_AS(architectures_in_section(container(std::string(40, 0))), Error);
  CHECK_THROWS_AS(architectures_in_section(sound.substr(0, 30)), Error);
}

}  // namespace
}  // namespace tandem::worker::doctor
