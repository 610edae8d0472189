// print_tensors MODEL: for tests/e2e/test_model_files.py. For each line of its input it writes a tensor as FP32:
// "matrix NAME ROWS COLUMNS", "values NAME 1 COUNT", or "object NAME ROWS COLUMNS" for a bare .ninfer container.

#include <iostream>
#include <string>

#include "common/error.hpp"
#include "common/formats/ninfer/formats.hpp"
#include "common/formats/open.hpp"
#include "common/model/model_file.hpp"
#include "common/model/rows.hpp"

namespace {

using namespace tandem;

std::vector<float> read_object(const char* path, const std::string& name, int count) {
  const ninfer::Container container{MappedFile(path)};
  const ninfer::Binding& binding = container.directory().bindings.at(name);
  if (binding.front().object->format != "I32") return ninfer::read_values(container, name, binding, count);
  const std::vector<int> integers = ninfer::read_integers(container, name, binding);
  return {integers.begin(), integers.end()};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  std::unique_ptr<ModelFile> model;
  int rows = 0;
  int columns = 0;
  for (std::string kind, name; std::cin >> kind >> name >> rows >> columns;) {
    if (kind != "object" && !model) model = open_model(argv[1]);
    const std::vector<float> values = kind == "object"   ? read_object(argv[1], name, rows * columns)
                                      : kind == "matrix" ? decode_matrix(model->matrix(name, rows, columns))
                                                         : model->values(name, rows * columns);
    std::cout.write(reinterpret_cast<const char*>(values.data()), std::ssize(std::as_bytes(std::span(values))));
  }
  return 0;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
