// A file is a line with the hash of the rest, then the device's identity and the source, then the binary.
#include "program_cache.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <vector>

namespace twinrun::opencl {
namespace {

namespace fs = std::filesystem;

constexpr const char* kExtension = ".twinrun-program";

std::string hash_of(const std::string& bytes) { return std::to_string(std::hash<std::string>()(bytes)); }

/// Otherwise a quotient may be off by 2.5 ULP, even where the type can hold it exactly.
const char* build_options(cl_device_id device) {
  const auto abilities = property_of<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG);
  return (abilities & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0 ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
}

/// Deletes the oldest programs until the rest are within the limit. The folder may hold other files too.
void trim(const fs::path& folder) {
  constexpr uintmax_t kMostBytes = uintmax_t{256} << 20;
  std::error_code error;
  std::vector<std::pair<fs::file_time_type, fs::path>> programs;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().extension() == kExtension) programs.emplace_back(entry.last_write_time(error), entry.path());
  }
  std::ranges::sort(programs, std::greater());
  uintmax_t total = 0;
  for (const auto& [time, file] : programs) {
    const uintmax_t size = fs::file_size(file, error);
    if (!error && (total += size) > kMostBytes) fs::remove(file, error);
  }
}

}  // namespace

fs::path ProgramCache::default_folder() {
  for (const auto& [variable, below] :
       {std::pair{"TWINRUN_CACHE", ""}, {"XDG_CACHE_HOME", "twinrun"}, {"HOME", ".cache/twinrun"}}) {
    if (const char* root = std::getenv(variable); root != nullptr && *root != 0)
      return fs::path(root) / below / "opencl";
  }
  return {};
}

Program ProgramCache::build(const std::string& source) const {
  const std::string key = identity_ + '\n' + source + '\0';
  const fs::path file = folder_ / (hash_of(key) + kExtension);
  if (Program stored = folder_.empty() ? nullptr : load(file, key)) return stored;

  const char* text = source.c_str();
  cl_int status = CL_SUCCESS;
  Program program(clCreateProgramWithSource(context_, 1, &text, nullptr, &status));
  check(status, "clCreateProgramWithSource");
  if (clBuildProgram(program.get(), 1, &device_, build_options(device_), nullptr, nullptr) != CL_SUCCESS) {
    std::string log = text_of(clGetProgramBuildInfo, program.get(), device_, CL_PROGRAM_BUILD_LOG);
    std::ranges::replace(log, '\n', ' ');
    throw std::runtime_error("the driver cannot compile a kernel: " + log);
  }
  if (!folder_.empty()) store(file, key, program.get());
  return program;
}

Program ProgramCache::load(const fs::path& file, const std::string& key) const {
  std::ifstream stream(file, std::ios::binary);
  std::string hash;
  if (!std::getline(stream, hash)) return {};
  const std::string content = (std::ostringstream() << stream.rdbuf()).str();
  if (hash != hash_of(content) || !content.starts_with(key)) return {};
  const size_t size = content.size() - key.size();
  const auto* binary = reinterpret_cast<const unsigned char*>(content.data() + key.size());
  Program program(clCreateProgramWithBinary(context_, 1, &device_, &size, &binary, nullptr, nullptr));
  if (program && clBuildProgram(program.get(), 1, &device_, build_options(device_), nullptr, nullptr) != CL_SUCCESS)
    return {};
  return program;
}

void ProgramCache::store(const fs::path& file, const std::string& key, cl_program program) const {
  std::error_code ignored;
  fs::create_directories(folder_, ignored);
  // Asking for the binary can take as long as building it did.
  if (access(folder_.c_str(), W_OK | X_OK) != 0) return;
  size_t size = 0;
  if (clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof(size), &size, nullptr) != CL_SUCCESS || size == 0)
    return;
  std::string content = key + std::string(size, '\0');
  char* binary = content.data() + key.size();
  if (clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof(char*), static_cast<void*>(&binary), nullptr) != CL_SUCCESS)
    return;
  const fs::path part = file.string() + "." + std::to_string(getpid());
  std::ofstream stream(part, std::ios::binary);
  stream << hash_of(content) << '\n' << content;
  stream.close();
  if (stream) fs::rename(part, file, ignored);
  fs::remove(part, ignored);
  trim(folder_);
}

}  // namespace twinrun::opencl
