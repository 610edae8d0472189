#include "coordinator/cli/terminal/line_editor.hpp"

#include <histedit.h>
#include <langinfo.h>

#include <clocale>
#include <cstdio>
#include <cstdlib>
#include <cwchar>
#include <utility>

#include "common/error.hpp"
#include "common/os/terminal.hpp"

namespace tandem::cli {
namespace {

constexpr std::chrono::milliseconds kCancelPoll{100};
constexpr std::chrono::milliseconds kPasteGap{10};  ///< Nobody types this fast.
constexpr int kHistoryEntries = 1000;
constexpr wchar_t kQuoteNextKey = 0x16;  ///< Ctrl-V

std::optional<char> read_byte(const std::function<bool()>& cancelled) {
  while (!cancelled()) {
    if (has_input_within(kCancelPoll)) return read_input_byte();
  }
  return std::nullopt;
}

}  // namespace

class LineEditor::Terminal {
 public:
  explicit Terminal(const std::function<bool()>& cancelled) : cancelled_(cancelled) {
    // The model takes UTF-8, whatever the locale.
    if (std::setlocale(LC_CTYPE, "") == nullptr || std::string_view(::nl_langinfo(CODESET)) != "UTF-8") {
      std::setlocale(LC_CTYPE, "C.UTF-8");
    }
    editor_ = el_init("tandem", stdin, stderr, stderr);
    history_ = history_init();
    if (editor_ == nullptr || history_ == nullptr) throw Error("the line editor could not start");
    history(history_, &event_, H_SETSIZE, kHistoryEntries);
    el_set(editor_, EL_CLIENTDATA, this);
    el_set(editor_, EL_EDITOR, "emacs");
    el_set(editor_, EL_HIST, history, history_);
    el_set(editor_, EL_PROMPT, +[](EditLine* editor) { return of(editor).continued_ ? "  " : "> "; });
    el_wset(editor_, EL_GETCFN, +[](EditLine* editor, wchar_t* key) { return of(editor).read_key(*key); });
  }
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal() {
    el_end(editor_);
    history_end(history_);
  }

  std::optional<std::string> read_line(bool continued) {
    continued_ = continued;
    if (!continued) std::fputc('\n', stderr);
    el_resize(editor_);
    int length = 0;
    const char* text = el_gets(editor_, &length);
    if (text == nullptr) {
      std::fputc('\n', stderr);
      return std::nullopt;
    }
    std::string line = text;
    if (line.ends_with('\n')) line.pop_back();
    if (!line.empty()) history(history_, &event_, H_ENTER, line.c_str());
    return line;
  }

 private:
  static Terminal& of(EditLine* editor) {
    Terminal* self = nullptr;
    el_get(editor, EL_CLIENTDATA, &self);
    return *self;
  }

  /// Returns 1, or 0 at the end of the input. Tabs, and line ends within a paste, are quoted so that they are text.
  int read_key(wchar_t& key) {
    key = std::exchange(quoted_, 0);
    if (key != 0) return 1;
    std::mbstate_t state{};
    for (;;) {
      const std::optional<char> byte = read_byte(cancelled_);
      if (!byte) return 0;
      const std::size_t length = std::mbrtowc(&key, &*byte, 1, &state);
      if (length <= 1) break;
      if (length == static_cast<std::size_t>(-1)) state = {};
    }
    if (key == L'\r') key = L'\n';
    if (key == L'\t' || (key == L'\n' && has_input_within(kPasteGap))) quoted_ = std::exchange(key, kQuoteNextKey);
    return 1;
  }

  const std::function<bool()>& cancelled_;
  EditLine* editor_ = nullptr;
  History* history_ = nullptr;
  HistEvent event_{};
  bool continued_ = false;
  wchar_t quoted_ = 0;
};

LineEditor::LineEditor(std::function<bool()> cancelled) : cancelled_(std::move(cancelled)) {
  if (is_terminal(stdin) && is_terminal(stderr)) terminal_ = std::make_unique<Terminal>(cancelled_);
}

LineEditor::~LineEditor() = default;

std::optional<std::string> LineEditor::read() {
  std::optional<std::string> message = read_line(false);
  while (message && message->ends_with('\\')) {
    message->back() = '\n';
    *message += read_line(true).value_or("");
  }
  if (!cancelled_()) return message;
  return terminal_ ? std::optional<std::string>("") : std::nullopt;
}

std::optional<std::string> LineEditor::read_line(bool continued) {
  if (terminal_) return terminal_->read_line(continued);
  std::string line;
  while (const std::optional<char> byte = read_byte(cancelled_)) {
    if (byte == '\n') return line;
    line += *byte;
  }
  return line.empty() ? std::nullopt : std::optional(line);
}

}  // namespace tandem::cli
