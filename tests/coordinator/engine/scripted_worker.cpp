#include "tests/coordinator/engine/scripted_worker.hpp"

#include <algorithm>
#include <set>
#include <stdexcept>
#include <utility>

#include "common/limits.hpp"

namespace tandem::engine {
namespace {

void require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

int size_of(const auto& range) { return static_cast<int>(range.size()); }

int masked(int token, const proto::TokenMask& mask) {
  if (mask.empty()) return token;
  return toy_constrained_token(token, [&](int id) { return (mask.at(id / 8) >> id % 8 & 1) != 0; });
}

}  // namespace

const Vocabulary& toy_vocabulary() {
  static const Vocabulary vocabulary = [] {
    Vocabulary letters{.token_bytes = std::vector<std::string>(kToyTokens), .stop_tokens = {kToyStopToken}};
    for (int id = 0; id < kToyStopToken; ++id) letters.token_bytes[id] = static_cast<char>('a' + id);
    letters.message_start = kToyMessageStart;
    return letters;
  }();
  return vocabulary;
}

int toy_next_token(std::span<const int> tokens, std::uint64_t seed) {
  constexpr std::size_t kPeriod = 20;
  if (seed == kPoisonedSeed && tokens.size() >= 100) return -1;
  std::uint64_t hash = seed;
  for (const int token : tokens) hash = (hash + token + 1) * 0x9e3779b97f4a7c15;
  hash >>= 32;
  if (tokens.size() >= kPeriod && hash % 32 != 0) return tokens[tokens.size() - kPeriod];
  return static_cast<int>(hash / 32 % kToyTokens);
}

int toy_constrained_token(int token, const std::function<bool(int)>& allows) {
  while (token >= 0 && !allows(token)) token = (token + 1) % kToyTokens;
  return token;
}

ScriptedWorker::ScriptedWorker(const plan::MemoryPlan& plan)
    : plan_(plan), pages_(plan.pages + plan.state_pages), host_pages_(plan.host_pages + plan.swap_pages) {}

proto::StepResult ScriptedWorker::run(const proto::CommandBody& command) {
  result_ = {};
  std::visit([&](const auto& body) { apply(body); }, command);
  advance_transfer();
  result_.failed_moves = failed_moves_;
  return result_;
}

void ScriptedWorker::apply(const proto::Measure& /*command*/) { require(false, "Measure is for start-up"); }
void ScriptedWorker::apply(const proto::TimeForms& /*command*/) { require(false, "TimeForms is for start-up"); }
void ScriptedWorker::apply(const proto::Check& /*command*/) { require(false, "Check is for start-up"); }
void ScriptedWorker::apply(const proto::Load& /*command*/) { require(false, "Load is for start-up"); }
void ScriptedWorker::apply(const proto::Configure& /*command*/) { require(false, "Configure is for start-up"); }

void ScriptedWorker::apply(const proto::Open& command) {
  require(command.slot >= 0 && command.slot < plan_.slots, "the slot exists");
  slots_[command.slot] = {.seed = command.sampling.seed};
}

void ScriptedWorker::apply(const proto::Prefill& command) {
  Slot& slot = slots_.at(command.slot);
  const bool is_last = command.next_token < 0;
  require(command.position == slot.length && slot.pending == 0, "a chunk starts where the last one ended");
  require(slot.length == 0 || command.tokens.at(0) == slot.next_token, "a chunk starts with the announced token");
  require(is_last || plan_.prefix_reuse ? size_of(command.tokens) <= plan_.prefill_chunk
                                        : size_of(command.tokens) == plan_.prefill_chunk,
          "without a cache, cuts depend only on the chunk size");
  require(is_last || !command.sample, "only the last chunk samples");
  add_pages(command.slot, command.new_pages, slot.length + size_of(command.tokens) + (!is_last || command.sample));
  write(command.slot, command.tokens);
  const auto at_layer = [&](int layer) { return std::array{command.slot, command.position, layer}; };
  require(std::exchange(paused_, std::nullopt) == at_layer(command.first_layer) || command.first_layer == 0,
          "a chunk goes on where it paused");
  result_.paused = command.most_layers > 0 && command.first_layer + command.most_layers < kToyLayers;
  if (result_.paused) {
    paused_ = at_layer(command.first_layer + command.most_layers);
    return;
  }
  slot.length += size_of(command.tokens);

  const std::vector<int> tokens = read(command.slot);
  slot.next_token = is_last ? masked(toy_next_token(tokens, slot.seed), command.mask) : command.next_token;
  if (!is_last || command.sample) {
    for (int i = command.position + 1; i < slot.length; ++i) write_mtp(command.slot, i, tokens[i]);
    write_mtp(command.slot, slot.length, slot.next_token);
  }
  for (const int page : command.pages_to_rate) {
    require(host_pages_.at(page).has_mean_keys && host_pages_[page].tokens.back() >= 0, "a rated page is whole");
    result_.page_ratings.push_back(0);
  }
  std::vector<proto::Sample>& samples = result_.sequences.emplace_back().samples;
  if (command.score) {
    for (int i = command.position + 1; i < slot.length; ++i) samples.push_back({.token = tokens[i]});
  }
  if (is_last ? command.sample : command.score) samples.push_back({.token = slot.next_token});
}

void ScriptedWorker::apply(const proto::Round& command) {
  std::set<int> slots;
  for (const proto::RoundEntry& entry : command.entries) {
    const int rows = 1 + entry.draft_count + size_of(entry.drafts);
    require(slots.insert(entry.slot).second, "a slot is in a round once");
    require(rows <= kMaxSequenceRows && rows * size_of(command.entries) <= kMaxRoundRows, "the rows fit");
    require(entry.draft_count >= 0 && entry.draft_count <= kMaxDrafts, "MTP drafts are in range");
    require(entry.draft_count == 0 || entry.drafts.empty(), "drafts are of one kind");
    apply(entry);
  }
  require(!slots.empty(), "a round has entries");
}

void ScriptedWorker::apply(const proto::RoundEntry& entry) {
  Slot& slot = slots_.at(entry.slot);
  commit(entry.slot, entry.keep, !entry.mask.empty());
  require(entry.position == slot.length && entry.anchor == slot.next_token, "the anchor is the last kept sample");
  const int drafts = entry.draft_count + size_of(entry.drafts);
  add_pages(entry.slot, entry.new_pages, slot.length + drafts + 2);

  proto::SequenceResult& result = result_.sequences.emplace_back();
  std::vector<int> tokens = read(entry.slot);
  tokens.push_back(entry.anchor);
  slot.pending = 1;
  slot.anchor = entry.anchor;
  slot.samples.clear();
  for (int row = 0;; ++row) {
    const int sample = masked(toy_next_token(tokens, slot.seed), row == 0 ? entry.mask : proto::TokenMask());
    slot.samples.push_back(sample);
    result.samples.push_back({.token = sample});
    write_mtp(entry.slot, size_of(tokens), sample);
    if (row == drafts) break;
    const int mtp_draft = tokens.size() % 7 == 0 ? 0 : std::max(sample, 0);
    tokens.push_back(result.drafts.emplace_back(entry.drafts.empty() ? mtp_draft : entry.drafts[row]));
    if (slot.pending == row + 1 && tokens.back() == sample) ++slot.pending;
  }
  slot.next_token = result.samples[slot.pending - 1].token;
  write(entry.slot, std::span(tokens).subspan(slot.length));
}

void ScriptedWorker::apply(const proto::Snapshot& command) {
  Slot& slot = slots_.at(command.slot);
  commit(command.slot, command.keep, true);
  require(command.length == slot.length && size_of(command.state_pages) == plan_.state_pages, "a checkpoint is whole");
  Page saved = slot.length % kPageTokens == 0 ? Page{} : page_at(command.slot, slot.length);
  saved.state = read(command.slot);
  for (const int page : command.state_pages) pages_in(command.state_tier).at(page) = saved;
}

void ScriptedWorker::apply(const proto::Restore& command) {
  apply(command.open);
  const int index = command.open.slot;
  Slot& slot = slots_.at(index);
  const std::vector<Page>& states = pages_in(command.state_tier);
  if (command.state_tier == proto::Tier::kHost) slot.history = states.at(command.state_pages.at(0)).state;
  require(slot.history || size_of(command.pages) == command.length / kPageTokens + 1,
          "a resume has one page of its own");
  slot.pages = command.pages;
  slot.skipped_pages = command.skipped_pages;
  slot.length = command.length;
  slot.next_token = command.next_token;
  page_at(index, slot.length) = states.at(command.state_pages.at(0));
  write_mtp(index, slot.length, command.next_token);
  for (const int page : command.state_pages) require(states.at(page).state == read(index), "a state fits its pages");
  slot.history ? require_pages_in_order(index) : require_mtp_entries(index);
}

void ScriptedWorker::apply(const proto::Repage& command) {
  Slot& slot = slots_.at(command.slot);
  slot.pages = command.pages;
  slot.skipped_pages = command.skipped_pages;
  require_pages_in_order(command.slot);
}

void ScriptedWorker::require_pages_in_order(int slot) {
  const Slot& state = slots_.at(slot);
  const std::vector<int>& history = state.history.value();
  require(std::set(state.pages.begin(), state.pages.end()).size() == state.pages.size() &&
              size_of(state.pages) <= plan_.window.pages,
          "a window holds each page once");
  const int whole_pages = state.length / kPageTokens;
  for (int i = 0, place = 0; i < whole_pages - state.skipped_pages; ++i, ++place) {
    const std::vector<int>& tokens = pages_.at(state.pages[i]).tokens;
    const auto is_at = [&](int page) {
      return std::equal(tokens.begin(), tokens.end(), history.begin() + page * kPageTokens);
    };
    while (i > 0 && place < whole_pages && !is_at(place)) ++place;
    require(place < whole_pages && is_at(place), "a window holds the first page, then others of its sequence in order");
  }
  for (int i = state.length - plan_.window.chunk / 2; i < state.length; ++i) {
    require(cell(slot, i) == history[i], "a window ends with the latest tokens");
  }
}

void ScriptedWorker::apply(const proto::Copy& command) {
  if (command.wait) {
    for (const proto::Move& move : command.moves) {
      require(move.from != proto::Tier::kDisk && move.to != proto::Tier::kDisk, "no step waits for the disk");
      carry_out(move);
    }
    return;
  }
  require(!transfer_, "one transfer is under way at a time");
  transfer_ = command;
  failed_moves_.clear();
  transfer_steps_left_ = transfer_steps;
  for (const proto::Move& move : command.moves) {
    if (move.to == proto::Tier::kDisk) continue;
    for (const int page : move.to_pages) pages_in(move.to).at(page) = {};
  }
}

void ScriptedWorker::apply(const proto::Await& /*command*/) { require(transfer_.has_value(), "there is a transfer"); }

void ScriptedWorker::advance_transfer() {
  if (!transfer_) return;
  result_.transferring = transfer_steps_left_-- > 0;
  if (result_.transferring) return;
  for (const proto::DiskEntry& entry : transfer_->erasures) disk.erase({entry.id, entry.is_state});
  for (int i = 0; i < size_of(transfer_->moves); ++i) {
    if (!carry_out(transfer_->moves[i])) failed_moves_.push_back(i);
  }
  transfer_.reset();
}

bool ScriptedWorker::carry_out(const proto::Move& move) {
  const std::pair name{move.entry.id, move.entry.is_state};
  std::vector<Page> moved;
  if (move.from == proto::Tier::kDisk) {
    if (!disk.contains(name) || disk[name].damaged) return false;
    moved = disk[name].pages;
  } else {
    for (const int page : move.from_pages) moved.push_back(pages_in(move.from).at(page));
  }
  if (move.to == proto::Tier::kDisk) {
    if (!disk_is_full) disk[name] = {move.entry, moved};
    return !disk_is_full;
  }
  require(moved.size() == move.to_pages.size(), "a move has as many pages on each side");
  for (Page& page : moved) page.has_mean_keys = move.with_mean_keys;
  for (int i = 0; i < size_of(moved); ++i) pages_in(move.to).at(move.to_pages[i]) = moved[i];
  return true;
}

void ScriptedWorker::add_pages(int slot, const std::vector<int>& pages, int tokens_to_cover) {
  std::vector<int>& held = slots_.at(slot).pages;
  for (const int page : pages) {
    require(std::ranges::count(held, page) == 0, "a sequence holds a page once");
    pages_.at(page) = {};
    held.push_back(page);
  }
  require(tokens_to_cover <= plan_.max_context, "a sequence stays within the context");
  require(slots_.at(slot).skipped_pages + size_of(held) >= pages_for(tokens_to_cover), "the pages cover the step");
  require(size_of(held) <= ceil_div(tokens_to_cover + kMaxSequenceRows, kPageTokens), "the pages are needed");
}

void ScriptedWorker::commit(int slot, int keep, bool may_drop) {
  Slot& state = slots_.at(slot);
  require(keep == state.pending || (may_drop && keep < state.pending), "the anchor and the right drafts are kept");
  if (state.pending > 0) state.next_token = keep > 0 ? state.samples[keep - 1] : state.anchor;
  state.length += keep;
  state.pending = 0;
}

ScriptedWorker::Page& ScriptedWorker::page_at(int slot, int position) {
  return pages_[slots_.at(slot).pages.at(position / kPageTokens - slots_.at(slot).skipped_pages)];
}

int& ScriptedWorker::cell(int slot, int position) { return page_at(slot, position).tokens[position % kPageTokens]; }

void ScriptedWorker::write_mtp(int slot, int position, int token) {
  page_at(slot, position).mtp_tokens[position % kPageTokens] = token;
}

void ScriptedWorker::require_mtp_entries(int slot) {
  const Slot& state = slots_.at(slot);
  for (int i = 1; i <= state.length; ++i) {
    const int token = i < state.length ? cell(slot, i) : state.next_token;
    require(page_at(slot, i).mtp_tokens[i % kPageTokens] == token, "MTP entries are of the sequence's own tokens");
  }
}

std::vector<int> ScriptedWorker::read(int slot) {
  const Slot& state = slots_.at(slot);
  if (state.history) return {state.history->begin(), state.history->begin() + state.length};
  std::vector<int> tokens(state.length);
  for (int i = 0; i < size_of(tokens); ++i) tokens[i] = cell(slot, i);
  return tokens;
}

void ScriptedWorker::write(int slot, std::span<const int> tokens) {
  Slot& state = slots_.at(slot);
  for (int i = 0; i < size_of(tokens); ++i) cell(slot, state.length + i) = tokens[i];
  if (!state.history) return;
  state.history->resize(state.length);
  state.history->insert(state.history->end(), tokens.begin(), tokens.end());
}

}  // namespace tandem::engine
