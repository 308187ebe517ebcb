// Times a direct CLBlast call, on the device that the opencl backend picks, and prints the median in milliseconds:
//   twinrun-clblast-sgemm NN|NT|TN RUNS
#include <clblast.h>

#include <chrono>
#include <cmath>
#include <iostream>
#include <random>

#include "device_list.h"

namespace {

using namespace twinrun::opencl;

constexpr size_t kRows = 1023, kColumns = 1000, kDepth = 1023;

std::vector<float> random_matrix(size_t size, unsigned seed) {
  std::vector<float> values(size);
  std::ranges::generate(
      values, [engine = std::mt19937(seed)]() mutable { return std::uniform_real_distribution<float>(-1, 1)(engine); });
  return values;
}

double median_ms(bool turns_a, bool turns_b, int runs) {
  cl_device_id device = choose_device(list_devices(), "").id;
  const Owned<cl_context, clReleaseContext> context(clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr));
  cl_command_queue queue = clCreateCommandQueue(context.get(), device, 0, nullptr);
  const auto on_device = [&](std::vector<float>& values) {
    return Owned<cl_mem, clReleaseMemObject>(
        clCreateBuffer(context.get(), CL_MEM_COPY_HOST_PTR, values.size() * sizeof(float), values.data(), nullptr));
  };
  std::vector<float> a = random_matrix(kRows * kDepth, 1), b = random_matrix(kDepth * kColumns, 2), c(kRows * kColumns);
  const auto held_a = on_device(a), held_b = on_device(b), held_c = on_device(c);
  const auto turn = [](bool turns) { return turns ? clblast::Transpose::kYes : clblast::Transpose::kNo; };

  std::vector<double> times;
  // The first call compiles.
  for (int run = -1; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    check(static_cast<cl_int>(clblast::Gemm(clblast::Layout::kRowMajor, turn(turns_a), turn(turns_b), kRows, kColumns,
                                            kDepth, 1.0F, held_a.get(), 0, turns_a ? kRows : kDepth, held_b.get(), 0,
                                            turns_b ? kDepth : kColumns, 0.0F, held_c.get(), 0, kColumns, &queue)),
          "CLBlast");
    check(clFinish(queue), "clFinish");
    if (run >= 0)
      times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }

  check(clEnqueueReadBuffer(queue, held_c.get(), CL_TRUE, 0, c.size() * sizeof(float), c.data(), 0, nullptr, nullptr),
        "a copy from the device");
  for (size_t at = 0; at < c.size(); at += 997) {
    const size_t row = at / kColumns, column = at % kColumns;
    double sum = 0;
    for (size_t k = 0; k < kDepth; ++k)
      sum += double{a[turns_a ? k * kRows + row : row * kDepth + k]} *
             b[turns_b ? column * kDepth + k : k * kColumns + column];
    require(std::abs(sum - c[at]) < 1e-3, "CLBlast's result is wrong");
  }
  std::ranges::sort(times);
  return times.at(times.size() / 2);
}

}  // namespace

int main(int argc, char** argv) try {
  require(argc == 3, "usage: twinrun-clblast-sgemm NN|NT|TN RUNS");
  const std::string_view form = argv[1];
  std::cout << median_ms(form.starts_with('T'), form.ends_with('T'), std::stoi(argv[2])) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
