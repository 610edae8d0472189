// A constraint's masks cost its own request time, and no other.
#include <future>
#include <semaphore>

#include "tests/coordinator/engine/simulation.hpp"

namespace tandem::engine {
namespace {

const plan::MemoryPlan kTwoSlots{.max_context = 256, .pages = 8, .slots = 2, .prefill_chunk = 64};

Request reply_of(int tokens, std::shared_ptr<Constraint> constraint = nullptr) {
  return {.prompt = {1, 2, 3}, .max_tokens = tokens, .ignore_eos = true, .constraint = std::move(constraint)};
}

/// Its mask is empty, and takes until it is cancelled.
class EndlessConstraint final : public Constraint {
 public:
  bool accept(int /*token*/) override { return false; }
  void fill_mask(std::span<std::uint32_t> /*mask*/, const std::stop_token& cancelled) override {
    std::promise<void> end;
    const std::stop_callback on_cancel(cancelled, [&] { end.set_value(); });
    end.get_future().wait();
  }
};

TEST_CASE("other replies finish while a mask is being made") {
  Simulation run(kTwoSlots, kDrafting);
  const RequestId bound = run.add(reply_of(40, std::make_shared<ToyConstraint>()));
  while (run.count<proto::Round>() == 0 || run.masks.empty()) REQUIRE(run.step());
  const MaskOrder withheld = run.masks.extract(run.masks.begin()).mapped();
  const RequestId free = run.add(reply_of(100));
  while (run.step()) continue;
  CHECK(run.finishes.contains(free));
  CHECK_FALSE(run.finishes.contains(bound));
  run.scheduler.add_mask(make_mask(withheld, kToyTokens, {}));
  run.run_to_the_end();
}

TEST_CASE("a mask that allows nothing fails its request") {
  Simulation run(kTwoSlots, {});
  const RequestId id = run.add(reply_of(5, std::make_shared<ToyConstraint>()));
  run.scheduler.add_mask({id, {}});
  const std::vector<Delivery> events = run.scheduler.finish_step(run.worker.run(run.scheduler.start_step().value()), 1);
  REQUIRE(events.size() == 1);
  CHECK(std::holds_alternative<Failure>(events[0].event));
  CHECK(run.scheduler.progress().empty());
}

TEST_CASE("a mask does not wait for an earlier one, which ends when it is cancelled") {
  std::counting_semaphore<> finished(0);
  MaskMaker maker(kToyTokens, [&] { finished.release(); });
  maker.start({1, std::make_shared<EndlessConstraint>()});
  maker.start({2, std::make_shared<EndlessConstraint>()});  // The maker's end cancels this one.
  maker.start({3, std::make_shared<ToyConstraint>()});
  finished.acquire();
  CHECK_FALSE(maker.take_finished().at(0).mask.empty());
  maker.cancel(1);
  finished.acquire();
  CHECK(maker.take_finished().at(0).id == 1);
}

}  // namespace
}  // namespace tandem::engine
