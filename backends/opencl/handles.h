// OpenCL's objects and status codes, as C++ wants them.
#pragma once

#include <CL/cl.h>

#include <memory>
#include <string>

#include "twinrun/plugin.hpp"

namespace twinrun::opencl {

using plugin::require;

inline void check(cl_int status, std::string_view what) {
  if (status == CL_SUCCESS) return;
  const bool lacks_memory = status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_INVALID_BUFFER_SIZE;
  throw std::runtime_error(std::string(what) + " failed with status " + std::to_string(status) +
                           (lacks_memory ? "; the device has too little memory" : ""));
}

template <class Object, auto Release>
using Owned = std::unique_ptr<std::remove_pointer_t<Object>, std::integral_constant<decltype(Release), Release>>;
using Program = Owned<cl_program, clReleaseProgram>;
using Memory = Owned<cl_mem, clReleaseMemObject>;
using Event = Owned<cl_event, clReleaseEvent>;

/// The text that one of the clGet…Info functions gives.
template <class Query, class... Subject>
std::string text_of(Query query, Subject... subject) {
  size_t size = 0;
  check(query(subject..., 0, nullptr, &size), "a query");
  std::string text(size, '\0');
  check(query(subject..., size, text.data(), nullptr), "a query");
  return text.substr(0, text.find('\0'));
}

template <class T>
T property_of(cl_device_id device, cl_device_info name) {
  T value{};
  check(clGetDeviceInfo(device, name, sizeof(T), &value, nullptr), "clGetDeviceInfo");
  return value;
}

}  // namespace twinrun::opencl
