// What the coordinator and the workers say to each other. Every command goes to all ranks, and each answers once.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "common/picture.hpp"
#include "common/sampling.hpp"

namespace tandem::proto {

// ---- Start-up: Hello; Measure and Footprint; Load, any number of Progress, and Ready. ----

struct Hello {
  int rank = 0;
  std::string metrics_url;
};

/// Asks what a model would cost. Nothing is loaded yet.
struct Measure {
  std::string model_path;
  std::string mtp_path;    ///< A separate file with the MTP layer, or empty.
  std::string kv_dtype;    ///< "f16", "int8", "rk8v4" or "rk4v4".
  std::string collective;  ///< "auto", "mailbox", "nccl" or "host".
  int vocab_size = 0;      ///< Ids from here on are padding and are never sampled.
  /// The tokens that the MTP layer may draft, ascending. Empty leaves that layer unloaded.
  std::vector<int> draft_vocabulary;
  /// Whether rounds may hold drafts of either kind; each slot then needs a longer replay log.
  bool speculative = false;
  int synthetic_layers = 0;   ///< If not 0, make_synthetic_model() stands in for the files.
  bool prefix_reuse = false;  ///< Whether checkpoints will be taken.
  int quantize_bits = 0;      ///< If not 0, floating-point matrices are rounded to this many while they load.
  int vision_cells = 0;       ///< The most that one picture has. 0 leaves the vision tower unloaded.
  std::string mmproj_path{};  ///< A GGUF file with that tower. If empty, open_vision() looks for it.
  float yarn_factor = 1;      ///< 1 is the RoPE that the model was trained with.
};

/// One rank's memory in bytes. It needs weights + fixed + the three unit costs times their counts in Load.
struct Footprint {
  std::string device_name;
  std::uint64_t free = 0;  ///< On the device, or the host for a CPU rank, with every rank's context created.
  std::uint64_t used = 0;  ///< By this rank already, such as for its CUDA context.
  std::uint64_t weights = 0;
  std::uint64_t fixed = 0;
  std::uint64_t per_chunk_token = 0;
  std::uint64_t per_slot = 0;
  std::uint64_t per_page = 0;
  int state_pages = 0;  ///< Pages that hold one checkpoint's state, or 0 without reuse. `fixed` includes that many.
  std::uint64_t host_free = 0;
  std::uint64_t weight_growth = 0;  ///< Of `weights`, what repacking adds to the file's bytes.
  std::string grown_types{};        ///< Those that grow, such as "IQ2_S, Q3_K".
};

struct Load {
  int max_context = 0;
  int pages = 0;
  int slots = 0;
  int prefill_chunk = 0;
  bool cuda_graphs = true;
  int host_pages = 0;       ///< Room for pages in host memory.
  std::string cache_dir{};  ///< Empty for no disk tier.
};

/// One of a checkpoint's two files: its state, or the whole pages that it adds to those of its parent.
struct DiskEntry {
  std::uint64_t id = 0;
  bool is_state = false;
  std::uint64_t parent = 0;   ///< Of pages; 0 at a sequence's start.
  std::vector<int> tokens{};  ///< Of pages: those after the parent's.
};

struct Progress {
  double fraction = 0;  ///< Of this rank's weights.
};

struct Ready {
  std::string collective;                          ///< "none", "shared-memory", "mailbox", "nccl" or "host".
  std::string probe;                               ///< What the start-up probe found, for the log.
  std::string kernels;                             ///< "cpu", "volta" or "native".
  std::uint64_t used = 0;                          ///< Bytes of the device that this rank now holds, as measured.
  std::vector<std::string> launch_configurations;  ///< Their names. The first is in use; the CPU has none.
  std::vector<DiskEntry> disk_entries{};           ///< What this rank found in the cache folder.
};

// ---- Steps, each answered by a StepResult. ----

/// Chooses among Ready::launch_configurations. They round differently, so it comes before any request.
struct Configure {
  int launch_configuration = 0;
};

struct TokenBias {
  int token = 0;
  float bias = 0;  ///< Added to the token's logit, after the penalties.
};

/// Starts a sequence in `slot`, with no pages and zero state.
struct Open {
  int slot = 0;
  SamplingSettings sampling;
  int top_logprobs = 0;  ///< Alternatives to report with each Sample.
  std::vector<TokenBias> bias{};
  std::vector<int> generated{};  ///< For the penalties: the reply so far, of a sequence that starts again.
};

/// Bit `id % 8` of byte `id / 8` is set for each token that may be drawn, in whole 32-bit words. Empty allows all.
using TokenMask = std::vector<std::uint8_t>;

/// A picture whose cells stand in for some of a chunk's tokens.
struct ChunkPicture {
  int first_row = 0;  ///< Of its first cell; negative if that was in an earlier chunk.
  Picture picture;    ///< Without its pixels if it is the last one that the workers encoded.
};

/// Reads a chunk of one sequence's prompt.
struct Prefill {
  int slot = 0;
  int position = 0;  ///< Of the first token: the tokens that the slot has read so far.
  std::vector<int> tokens;
  /// Appended to the slot's pages, which then cover the chunk and the token that follows it, if one does.
  std::vector<int> new_pages;
  int next_token = -1;  ///< The prompt's token after this chunk, or -1 at the prompt's end.
  bool score = false;   ///< Report a Sample for the prompt token that follows each token of the chunk.
  bool sample = false;  ///< At the prompt's end, draw the first generated token; it comes after any scores.
  TokenMask mask{};     ///< For that token.
  int rope_offset = 0;  ///< A token's rotary position less its index, which differ after a picture.
  /// With pictures, in place of the offset: three rotary positions for each token, and for the one that follows.
  std::vector<int> rope_positions{};
  std::vector<ChunkPicture> pictures{};
  /// Host pages that a Shuttle stored, to be rated by how much their mean keys resemble the chunk's mean query.
  std::vector<int> pages_to_rate{};
};

struct RoundEntry {
  int slot = 0;
  /// Rows of this slot's last round to commit: its anchor and the drafts that were kept. 0 after any other step.
  int keep = 0;
  int position = 0;         ///< Of the anchor: the tokens that the slot holds once `keep` is applied.
  int anchor = 0;           ///< The latest generated token.
  int mtp_drafts = 0;       ///< Tokens for the MTP layer to draft, or else
  std::vector<int> drafts;  ///< the coordinator's own.
  /// Appended to the slot's pages, which then cover the anchor, the drafts and one more token.
  std::vector<int> new_pages;
  TokenMask mask{};  ///< For the token after the anchor. The coordinator drops a later sample that is not allowed.
  int rope_offset = 0;
};

/// Commits, drafts, then samples a token after the anchor and after each draft. Plain decoding has no drafts.
struct Round {
  std::vector<RoundEntry> entries;
};

/// Commits `keep` rows, then copies the sequence to host memory under `ticket`. Its slot and pages are then free.
struct SwapOut {
  int slot = 0;
  int keep = 0;
  std::uint64_t ticket = 0;
};

/// Puts a swapped sequence, with its settings, into a slot and as many pages as it had. Ends the ticket.
struct SwapIn {
  int slot = 0;
  std::uint64_t ticket = 0;
  std::vector<int> pages;
};

/// Forgets a swapped sequence.
struct Discard {
  std::uint64_t ticket = 0;
};

enum class Tier : std::uint8_t { kGpu, kHost, kDisk };

/// Commits `keep` rows, then copies into `state_pages` all that a resume needs besides the slot's whole pages.
struct Checkpoint {
  int slot = 0;
  int keep = 0;
  int length = 0;  ///< The tokens that the slot then holds.
  std::vector<int> state_pages;
  Tier state_tier = Tier::kGpu;  ///< Not the disk.
};

/// Starts a sequence from a checkpoint of `length` tokens. A Prefill follows.
struct Resume {
  Open open;
  int length = 0;
  std::vector<int> pages;  ///< The checkpoint's whole pages, which are only read, then the sequence's own.
  std::vector<int> state_pages;
  int next_token = 0;  ///< The prompt's token at index `length`.
  int rope_offset = 0;
  Tier state_tier = Tier::kGpu;
  int skipped_pages = 0;  ///< As in Repage.
};

/// Replaces a slot's pages by a list with gaps, all before the page that holds the sequence's end.
struct Repage {
  int slot = 0;
  std::vector<int> pages;
  int skipped_pages = 0;  ///< How many the gaps leave out.
};

struct PageCopy {
  int page = 0;
  int host_page = 0;
};

/// Stores whole pages in host memory, with their mean keys, and then loads others from there.
struct Shuttle {
  std::vector<PageCopy> stores;
  std::vector<PageCopy> loads;
};

/// Copies pages from one tier to another. The disk's side has an entry in place of page numbers.
struct Move {
  Tier from = Tier::kGpu;
  Tier to = Tier::kGpu;
  std::vector<int> from_pages{};
  std::vector<int> to_pages{};
  DiskEntry entry{};
};

/// Erases, then moves, in order and beside the steps that follow. One transfer is under way at a time.
struct Transfer {
  std::vector<DiskEntry> erasures;
  std::vector<Move> moves;
};

/// Waits for the transfer, but for so short a time that a new request does not notice.
struct Await {};

/// Shows that an idle worker and its device still answer.
struct Ping {};

struct TokenLogprob {
  int token = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

/// A token with its log-probability under the raw model, before any sampling setting.
struct Sample {
  int token = 0;  ///< -1 if the logits were not finite.
  float logprob = 0;
  std::vector<TokenLogprob> top;  ///< Most likely first.

  bool operator==(const Sample&) const = default;
};

struct SequenceResult {
  std::vector<int> drafts;      ///< As they ran, of either kind.
  std::vector<Sample> samples;  ///< In a round, one more than the drafts.
};

struct StepResult {
  std::vector<SequenceResult> sequences;  ///< One for a Prefill, one for each entry of a Round, otherwise none.
  std::uint64_t digest = 0;               ///< Of the tokens above. Ranks that disagree are a fault.
  bool transferring = false;              ///< The latest transfer is still under way.
  std::vector<int> failed_moves{};        ///< Indices into it, once it is over. Only the disk can fail.
  std::vector<float> page_ratings{};      ///< For Prefill::pages_to_rate: sums of cosines over the rank's heads.
};

/// Answers any command that could not be carried out. The worker then exits.
struct Failure {
  std::string message;
};

struct Command {
  std::uint64_t step = 0;  ///< Counts from 1 without gaps.
  std::variant<Measure, Load, Configure, Open, Prefill, Round, SwapOut, SwapIn, Discard, Checkpoint, Resume, Transfer,
               Await, Ping, Repage, Shuttle>
      body;
};

struct Reply {
  std::uint64_t step = 0;  ///< Of the command it answers; 0 for Hello.
  std::variant<Hello, Footprint, Progress, Ready, StepResult, Failure> body;
};

}  // namespace tandem::proto
