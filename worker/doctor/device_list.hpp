#pragma once

#include <string>

namespace tandem::worker::doctor {

/// The usable GPUs, their links and the driver, as the JSON that plan::DeviceList is read from.
std::string list_devices_as_json();

}  // namespace tandem::worker::doctor
