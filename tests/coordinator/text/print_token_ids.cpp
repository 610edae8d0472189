// print_token_ids MODEL: for tests/e2e/test_tokenizer.py. It reads texts, each ended by the byte 0xFF, which UTF-8
// never holds, and prints a line of ids for each.

#include <iostream>
#include <string>

#include "common/formats/open.hpp"
#include "common/model/model_file.hpp"
#include "coordinator/text/tokenizer.hpp"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  std::ios::sync_with_stdio(false);
  std::cin.tie(nullptr);
  const tandem::Tokenizer tokenizer(tandem::open_model(argv[1])->text_assets());
  for (std::string text; std::getline(std::cin, text, '\xFF');) {
    for (const int id : tokenizer.encode(text)) std::cout << id << ' ';
    std::cout << '\n';
  }
  return 0;
}
