#pragma once

#include <vector>

#include "handles.h"

namespace twinrun::opencl {

struct ListedDevice {
  cl_device_id id;
  bool is_gpu;
  /// Its name, kind, platform and driver.
  std::string description;
};

/// Throws if there is none.
std::vector<ListedDevice> list_devices();

/// `choice` is a position in the list, or a part of a description. Without one it is the first GPU, or else the first.
ListedDevice choose_device(const std::vector<ListedDevice>& devices, const std::string& choice);

}  // namespace twinrun::opencl
