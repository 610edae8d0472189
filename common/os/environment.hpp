// What a process inherits from whoever started it.
#pragma once

#include <initializer_list>
#include <string>

namespace tandem {

/// The value of the first of these variables that is set and not empty.
std::string environment(std::initializer_list<const char*> names, const std::string& otherwise = {});

/// Sets a variable for this process and its children, unless it is set already.
void set_environment_default(const char* name, const std::string& value);

/// The bundle of CA certificates that the environment names, or else the host's own. Empty if there is none.
std::string certificate_bundle();

}  // namespace tandem
