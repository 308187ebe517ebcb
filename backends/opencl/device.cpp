#include "device.h"

#include <list>
#include <utility>

namespace twinrun::opencl {
namespace {

constexpr const char* kPrelude = R"(#pragma OPENCL FP_CONTRACT OFF
#define BUFFER(name) global char* name, ulong name##_offset
#define ADDRESS(name) (name + name##_offset)
)";

/// What a handle points to. Parts are offsets, since drivers differ in how they keep sub-buffers coherent.
struct Place {
  std::shared_ptr<std::remove_pointer_t<cl_mem>> memory;
  size_t offset = 0;
};

const Place& place_of(void* handle) { return *static_cast<const Place*>(handle); }

cl_context make_context(cl_device_id device) {
  cl_int status = CL_SUCCESS;
  cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
  check(status, "clCreateContext");
  return context;
}

cl_command_queue make_queue(cl_context context, cl_device_id device) {
  cl_int status = CL_SUCCESS;
  cl_command_queue queue = clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, &status);
  check(status, "clCreateCommandQueue");
  // A driver's threads must not be at work while the process takes its libraries down.
  static std::list<Owned<cl_command_queue, clFinish>> finished_at_exit;
  finished_at_exit.emplace_back(queue);
  return queue;
}

cl_ulong end_of(const Event& event) {
  cl_ulong nanoseconds = 0;
  check(clGetEventProfilingInfo(event.get(), CL_PROFILING_COMMAND_END, sizeof(nanoseconds), &nanoseconds, nullptr),
        "clGetEventProfilingInfo");
  return nanoseconds;
}

}  // namespace

Device::Device(const ListedDevice& listed, const std::filesystem::path& cache_folder)
    : hardware_{listed.is_gpu, property_of<cl_uint>(listed.id, CL_DEVICE_MAX_COMPUTE_UNITS)},
      context_(make_context(listed.id)),
      queue_(make_queue(context_, listed.id)),
      programs_(context_, listed.id, listed.description, cache_folder) {}

Memory Device::make_memory(cl_mem_flags flags, size_t size, void* first_bytes) const {
  cl_int status = CL_SUCCESS;
  Memory memory(clCreateBuffer(context_, flags, size, first_bytes, &status));
  check(status, "allocating " + std::to_string(size) + " bytes");
  return memory;
}

void* Device::allocate(size_t size) { return new Place{make_memory(CL_MEM_READ_WRITE, size)}; }

void* Device::part(void* buffer, size_t offset) {
  return new Place{place_of(buffer).memory, place_of(buffer).offset + offset};
}

void Device::release(void* buffer) { delete static_cast<Place*>(buffer); }

// From a copy, since a blocking write would wait for all earlier work.
void Device::write(void* buffer, const void* from, size_t size) {
  auto staged = std::make_unique<std::string>(static_cast<const char*>(from), size);
  const auto& [memory, offset] = place_of(buffer);
  cl_event event = nullptr;
  check(clEnqueueWriteBuffer(queue_, memory.get(), CL_FALSE, offset, size, staged->data(), 0, nullptr, &event),
        "a copy to the device");
  const Event owned(event);
  const auto free_copy = [](cl_event, cl_int, void* bytes) { delete static_cast<std::string*>(bytes); };
  check(clSetEventCallback(event, CL_COMPLETE, free_copy, staged.release()), "clSetEventCallback");
  check(clFlush(queue_), "clFlush");
}

void Device::read(void* buffer, void* to, size_t size) {
  const auto& [memory, offset] = place_of(buffer);
  check(clEnqueueReadBuffer(queue_, memory.get(), CL_FALSE, offset, size, to, 0, nullptr, nullptr),
        "a copy from the device");
}

void Device::copy(void* to, void* from, size_t size) {
  const Place &source = place_of(from), &target = place_of(to);
  check(clEnqueueCopyBuffer(queue_, source.memory.get(), target.memory.get(), source.offset, target.offset, size, 0,
                            nullptr, nullptr),
        "a copy on the device");
}

// Mapping waits for all earlier work.
gpu::Fault Device::take_fault() {
  cl_mem memory = lane().fault.get();
  cl_int status = CL_SUCCESS;
  void* mapped =
      clEnqueueMapBuffer(queue_, memory, CL_TRUE, CL_MAP_READ, 0, sizeof(cl_int), 0, nullptr, nullptr, &status);
  check(status, "the device's work");
  const auto fault = static_cast<gpu::Fault>(*static_cast<const cl_int*>(mapped));
  check(clEnqueueUnmapMemObject(queue_, memory, mapped, 0, nullptr, nullptr), "clEnqueueUnmapMemObject");
  if (fault != gpu::kNoFault) lane().fault.reset();
  return fault;
}

void Device::wait() {
  const gpu::Fault fault = std::exchange(lane().may_have_fault, false) ? take_fault() : gpu::kNoFault;
  check(clFinish(queue_), "the device's work");
  require(fault == gpu::kNoFault, gpu::text_of(fault));
}

Device::Lane& Device::lane() const {
  thread_local std::map<const Device*, Lane> lanes;
  return lanes[this];
}

std::pair<int64_t, int64_t> Device::count() {
  return {std::exchange(lane().launches, 0), std::exchange(lane().bytes, 0)};
}

// Markers take in copies, and all kernels of a step.
Event Device::mark() {
  cl_event event = nullptr;
  check(clEnqueueMarkerWithWaitList(queue_, 0, nullptr, &event), "clEnqueueMarkerWithWaitList");
  return Event(event);
}

void Device::start_timer() { lane().start = mark(); }

double Device::stop_timer() {
  const Event start = std::move(lane().start), stop = mark();
  check(clFinish(queue_), "the device's work");
  return static_cast<double>(end_of(stop) - end_of(start)) / 1e6;
}

cl_kernel Device::kernel_of(const std::string& source) {
  constexpr size_t kMostKept = 1024;
  if (const auto found = kernels_.find(source); found != kernels_.end()) return found->second.get();
  if (kernels_.size() == kMostKept) kernels_.clear();
  cl_int status = CL_SUCCESS;
  Owned<cl_kernel, clReleaseKernel> kernel(clCreateKernel(programs_.build(kPrelude + source).get(), "run", &status));
  check(status, "clCreateKernel");
  return (kernels_[source] = std::move(kernel)).get();
}

void Device::start(const gpu::Launch& launch, const plugin::Call& call) {
  if (launch.groups == 0) return;
  Lane& own = lane();
  if (launch.may_fault && !own.fault) {
    cl_int none = gpu::kNoFault;
    own.fault = make_memory(CL_MEM_WRITE_ONLY | CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR, sizeof(none), &none);
  }
  own.may_have_fault = own.may_have_fault || launch.may_fault;
  ++own.launches;
  own.bytes += launch.bytes;

  const std::scoped_lock lock(kernels_mutex_);
  cl_kernel kernel = kernel_of(launch.source);
  cl_uint position = 0;
  const auto pass = [&](const void* argument, size_t size) {
    check(clSetKernelArg(kernel, position++, size, argument), "clSetKernelArg");
  };
  const auto pass_memory = [&](cl_mem memory) { pass(static_cast<const void*>(&memory), sizeof(cl_mem)); };
  pass_memory(launch.may_fault ? own.fault.get() : nullptr);
  pass(launch.numbers.data(), std::span(launch.numbers).size_bytes());
  for (const int32_t value : launch.values) {
    const auto* place = static_cast<const Place*>(call.value(value).data);
    const cl_ulong offset = place != nullptr ? place->offset : 0;
    pass_memory(place != nullptr ? place->memory.get() : nullptr);
    pass(&offset, sizeof(offset));
  }
  const size_t group = launch.group_size, items = launch.groups * group;
  check(clEnqueueNDRangeKernel(queue_, kernel, 1, nullptr, &items, &group, 0, nullptr, nullptr), "a kernel");
}

}  // namespace twinrun::opencl
