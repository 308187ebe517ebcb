find_package(benchmark CONFIG REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)

# Eigen picks its instructions as it is compiled, so it gets the best level that the building machine has.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  include(CheckCXXSourceRuns)
  check_cxx_source_runs([[int main() { return !__builtin_cpu_supports("x86-64-v4"); }]] TWINRUN_HOST_HAS_AVX512)
  set(level x86-64-v3)
  if(TWINRUN_HOST_HAS_AVX512)
    set(level x86-64-v4)
  endif()
else()
  set(level armv8-a)
endif()
set(TWINRUN_EIGEN_LEVEL ${level} CACHE STRING "The -march of the Eigen baselines: on x86, x86-64-v2, -v3 or -v4")

# A shared library, so that the linker cannot hand the rest of the program an inline function with those instructions.
add_library(twinrun_eigen_baselines SHARED eigen_baselines.cpp)
set_target_properties(twinrun_eigen_baselines PROPERTIES CXX_VISIBILITY_PRESET default)
target_link_libraries(twinrun_eigen_baselines PRIVATE Eigen3::Eigen)
target_compile_options(twinrun_eigen_baselines PRIVATE -march=${TWINRUN_EIGEN_LEVEL} $<$<CONFIG:Release>:-O3>
                       $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized>)

add_executable(twinrun-benchmarks harness.cpp operator_benchmarks.cpp pointwise_benchmarks.cpp)
target_link_libraries(twinrun-benchmarks PRIVATE twinrun_verify twinrun_bench twinrun_eigen_baselines BLAS::BLAS
                                                 benchmark::benchmark)
target_compile_definitions(twinrun-benchmarks PRIVATE TWINRUN_EIGEN_LEVEL="${TWINRUN_EIGEN_LEVEL}")

add_executable(twinrun-worker worker.cpp)
target_link_libraries(twinrun-worker PRIVATE twinrun_bench)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_library(twinrun_avx2_only MODULE avx2_only.cpp)
  set_target_properties(twinrun_avx2_only PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  add_dependencies(twinrun-worker twinrun_avx2_only)
endif()

if(TWINRUN_BUILD_PLUGINS)
  find_library(CLBLAST_LIBRARY clblast REQUIRED)
  set(opencl ${PROJECT_SOURCE_DIR}/backends/opencl)
  add_executable(twinrun-clblast-sgemm clblast_sgemm.cpp ${opencl}/device_list.cpp)
  target_include_directories(twinrun-clblast-sgemm PRIVATE ${opencl})
  target_link_libraries(twinrun-clblast-sgemm PRIVATE twinrun_plugin twinrun_opencl_api ${CLBLAST_LIBRARY})
endif()
