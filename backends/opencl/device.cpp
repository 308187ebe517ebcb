#include "device.h"

#include <bit>
#include <list>
#include <utility>

namespace twinrun::opencl {
namespace {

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

/// Up to an eighth more, so that tensors of about one size can share buffers.
size_t pooled_size(size_t size) {
  const size_t step = std::max<size_t>(256, std::bit_floor(size) / 8);
  return (size + step - 1) / step * step;
}

cl_ulong end_of(const Event& event) {
  cl_ulong nanoseconds = 0;
  check(clGetEventProfilingInfo(event.get(), CL_PROFILING_COMMAND_END, sizeof(nanoseconds), &nanoseconds, nullptr),
        "clGetEventProfilingInfo");
  return nanoseconds;
}

}  // namespace

Device::Device(const ListedDevice& listed, const std::filesystem::path& cache_folder)
    : is_gpu_(listed.is_gpu),
      most_idle_bytes_(std::min<size_t>(property_of<cl_ulong>(listed.id, CL_DEVICE_GLOBAL_MEM_SIZE) / 4, 1UL << 30)),
      context_(make_context(listed.id)),
      queue_(make_queue(context_, listed.id)),
      programs_(context_, listed.id, listed.description, cache_folder) {}

void* Device::allocate(size_t size) {
  size = pooled_size(size);
  const std::scoped_lock lock(buffers_mutex_);
  if (const auto idle = idle_.extract(size)) {
    idle_bytes_ -= size;
    return idle.mapped();
  }
  cl_int status = CL_SUCCESS;
  cl_mem buffer = clCreateBuffer(context_, CL_MEM_READ_WRITE, size, nullptr, &status);
  check(status, "allocating " + std::to_string(size) + " bytes");
  return buffer;
}

void Device::release(void* buffer) {
  size_t size = 0;
  check(clGetMemObjectInfo(static_cast<cl_mem>(buffer), CL_MEM_SIZE, sizeof(size), &size, nullptr), "a query");
  const std::scoped_lock lock(buffers_mutex_);
  idle_.emplace(size, static_cast<cl_mem>(buffer));
  if ((idle_bytes_ += size) > most_idle_bytes_) free_idle_buffers();
}

void Device::free_idle_buffers() {
  for (const auto& [size, buffer] : std::exchange(idle_, {})) clReleaseMemObject(buffer);
  idle_bytes_ = 0;
}

std::shared_ptr<void> Device::temporary(size_t size) {
  if (size == 0) return nullptr;
  return {allocate(size), [this](void* buffer) { plugin::guarded([&] { release(buffer); }); }};
}

// From a copy, since a blocking write would wait for all earlier work.
void Device::write(void* buffer, const void* from, size_t size) {
  auto copy = std::make_unique<std::string>(static_cast<const char*>(from), size);
  cl_event event = nullptr;
  check(clEnqueueWriteBuffer(queue_, static_cast<cl_mem>(buffer), CL_FALSE, 0, size, copy->data(), 0, nullptr, &event),
        "a copy to the device");
  const Event owned(event);
  const auto free_copy = [](cl_event, cl_int, void* staged) { delete static_cast<std::string*>(staged); };
  check(clSetEventCallback(event, CL_COMPLETE, free_copy, copy.release()), "clSetEventCallback");
  check(clFlush(queue_), "clFlush");
}

void Device::read(void* buffer, void* to, size_t size) {
  check(clEnqueueReadBuffer(queue_, static_cast<cl_mem>(buffer), CL_FALSE, 0, size, to, 0, nullptr, nullptr),
        "a copy from the device");
}

void Device::wait() {
  cl_int flag = 0;
  if (const std::shared_ptr<void> buffer = std::exchange(lane().index_flag, {}))
    read(buffer.get(), &flag, sizeof(flag));
  check(clFinish(queue_), "the device's work");
  require(flag == 0, "an index of a Gather is out of range");
}

Device::Lane& Device::lane() const {
  thread_local std::map<const Device*, Lane> lanes;
  return lanes[this];
}

void* Device::index_flag() {
  std::shared_ptr<void>& flag = lane().index_flag;
  if (!flag) {
    constexpr cl_int kClear = 0;
    flag = temporary(sizeof(kClear));
    write(flag.get(), &kClear, sizeof(kClear));
  }
  return flag.get();
}

// Markers take in all the kernels of a CLBlast routine, which hands out only its last one's event.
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

void Device::launch(const std::string& source, int64_t count, const std::vector<Argument>& arguments) {
  if (count == 0) return;
  const std::scoped_lock lock(kernels_mutex_);
  auto& kernel = kernels_[source];
  if (!kernel) {
    cl_int status = CL_SUCCESS;
    kernel.reset(clCreateKernel(programs_.build(source).get(), "run", &status));
    check(status, "clCreateKernel");
  }
  for (cl_uint index = 0; const Argument& argument : arguments)
    check(clSetKernelArg(kernel.get(), index++, argument.bytes.size(), argument.bytes.data()), "clSetKernelArg");
  const size_t group = kGroupSize, items = (count + group - 1) / group * group;
  check(clEnqueueNDRangeKernel(queue_, kernel.get(), 1, nullptr, &items, &group, 0, nullptr, nullptr), "a kernel");
}

}  // namespace twinrun::opencl
