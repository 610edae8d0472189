#pragma once

#include <string_view>

namespace tandem::grammar {

/// The pattern for a value of the keyword `format`. It is empty for a format that is only a remark, such as "password".
std::string_view format_pattern(std::string_view format);

}  // namespace tandem::grammar
