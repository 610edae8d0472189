// How NInfer encodes tensors. The functions throw Error for an unknown format or a size that does not fit.
#pragma once

#include <string>
#include <vector>

#include "common/formats/ninfer/container.hpp"
#include "common/quant/stored_matrix.hpp"

namespace tandem::ninfer {

/// `name` is for errors. The ranges must be whole rows of `columns` values.
StoredMatrix read_matrix(const Container& container, const std::string& name, const Binding& binding, int rows,
                         int columns);
std::vector<float> read_values(const Container& container, const std::string& name, const Binding& binding, int count);
std::vector<int> read_integers(const Container& container, const std::string& name, const Binding& binding);

bool is_ternary(const Object& object);
/// Whether it is in the format of a fork that leaves the GDN output's columns in GGUF's order, and does not say so.
bool keeps_gguf_columns(const Object& object);

}  // namespace tandem::ninfer
