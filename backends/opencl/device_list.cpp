#include "device_list.h"

#include <strings.h>

#include <cstring>

namespace twinrun::opencl {

std::vector<ListedDevice> list_devices() {
  constexpr cl_uint kMost = 64;
  std::array<cl_platform_id, kMost> platforms{};
  cl_uint platform_count = 0;
  if (clGetPlatformIDs(kMost, platforms.data(), &platform_count) != CL_SUCCESS) platform_count = 0;
  std::vector<ListedDevice> devices;
  for (cl_platform_id platform : std::span(platforms).first(std::min(platform_count, kMost))) {
    std::array<cl_device_id, kMost> ids{};
    cl_uint count = 0;
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, kMost, ids.data(), &count) != CL_SUCCESS) continue;
    for (cl_device_id id : std::span(ids).first(std::min(count, kMost))) {
      const bool is_gpu = (property_of<cl_device_type>(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0;
      devices.push_back({id, is_gpu,
                         text_of(clGetDeviceInfo, id, CL_DEVICE_NAME) + (is_gpu ? " (GPU; " : " (not a GPU; ") +
                             text_of(clGetPlatformInfo, platform, CL_PLATFORM_NAME) + ", driver " +
                             text_of(clGetDeviceInfo, id, CL_DRIVER_VERSION) + ")"});
    }
  }
  require(!devices.empty(), "no OpenCL device was found; install a driver, or name its folder in OCL_ICD_VENDORS");
  return devices;
}

ListedDevice choose_device(const std::vector<ListedDevice>& devices, const std::string& choice) {
  if (choice.empty()) {
    const auto gpu = std::ranges::find(devices, true, &ListedDevice::is_gpu);
    return gpu != devices.end() ? *gpu : devices.front();
  }
  // A card's name may hold a number too, but one of three digits or more.
  const bool is_position = choice.size() < 3 && choice.find_first_not_of("0123456789") == std::string::npos;
  std::string listing;
  for (size_t position = 0; const ListedDevice& device : devices) {
    const std::string number = std::to_string(position++);
    if (is_position ? choice == number : strcasestr(device.description.c_str(), choice.c_str()) != nullptr)
      return device;
    listing += "; " + number + " is " + device.description;
  }
  throw std::runtime_error("there is no device '" + choice + "'" + listing);
}

}  // namespace twinrun::opencl
