cmake_minimum_required(VERSION 3.25)
project(twinrun VERSION 0.1.0 LANGUAGES NONE)
include(cmake/environment.cmake)
enable_language(CXX)

option(TWINRUN_BUILD_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(TWINRUN_BUILD_BENCHMARKS "Build the operator benchmarks" ${TWINRUN_BUILD_TESTS})
option(TWINRUN_BUILD_PLUGINS "Build the opencl and onnxruntime plug-ins" ON)
option(TWINRUN_BUILD_PYTHON "Build the Python package" ${TWINRUN_BUILD_TESTS})
option(TWINRUN_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-fno-semantic-interposition -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${TWINRUN_WERROR}>:-Werror>)
add_link_options(LINKER:--as-needed)

set(BLA_VENDOR OpenBLAS)
find_package(BLAS REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
set(Iconv_IS_BUILT_IN OFF CACHE BOOL "GNU libiconv is in use, not that of the C library")
find_package(Iconv REQUIRED)
find_library(LEPTONICA_LIBRARY leptonica REQUIRED)
find_path(LEPTONICA_INCLUDE_DIR leptonica/allheaders.h REQUIRED)
# The libraries for the cross build lack it, so that build reads no .npz.
if(CMAKE_CROSSCOMPILING)
  add_compile_definitions(TWINRUN_LACKS_MINIZ)
else()
  find_package(miniz CONFIG REQUIRED)
endif()
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenMP REQUIRED)
find_package(protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
# Only the header: the plug-in opens the user's library at run time.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
find_package(re2 CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  set(other_processors x86 onednn)
  # As on x86, where no multiply-add is fused unasked, and where text compares and hashes with a signed char.
  add_compile_options(-ffp-contract=off -fsigned-char -Wno-psabi)
else()
  find_package(dnnl CONFIG REQUIRED)
  set(other_processors aarch64)
endif()

include(cmake/embed.cmake)
include(cmake/layers.cmake)
include(cmake/registration.cmake)
include(cmake/units.cmake)

# Each layer sees the headers of those that it USES, and of theirs.
twinrun_layer(core runtime/core USES fmt::fmt LIBRARIES spdlog::spdlog OpenMP::OpenMP_CXX)
target_include_directories(twinrun_core PUBLIC ${PROJECT_SOURCE_DIR}/include)
twinrun_layer(graph runtime/graph USES twinrun_core)
twinrun_layer(execution runtime/execution USES twinrun_graph)
twinrun_layer(ops ops USES twinrun_graph LIBRARIES BLAS::BLAS re2::re2 ${LEPTONICA_LIBRARY})
target_include_directories(twinrun_ops SYSTEM PRIVATE ${LEPTONICA_INCLUDE_DIR})
twinrun_layer(serializer serializer USES twinrun_graph LIBRARIES ONNX::onnx protobuf::libprotobuf re2::re2 Iconv::Iconv
              nlohmann_json::nlohmann_json $<TARGET_NAME_IF_EXISTS:miniz::miniz>)
twinrun_layer(interpreter backends/interpreter USES twinrun_execution)
twinrun_layer(common backends/common USES twinrun_execution twinrun_ops)
twinrun_layer(plugin_host backends/plugin_host USES twinrun_execution LIBRARIES twinrun_common twinrun_serializer
              ${CMAKE_DL_LIBS})
twinrun_layer(cpu backends/cpu USES twinrun_common WITHOUT ${other_processors}
              LIBRARIES $<TARGET_NAME_IF_EXISTS:DNNL::dnnl> BLAS::BLAS hwy::hwy re2::re2 twinrun_abseil_settings)
target_compile_definitions(twinrun_cpu PRIVATE TWINRUN_HAS_ONEDNN=$<TARGET_EXISTS:DNNL::dnnl>)
twinrun_layer(api api USES twinrun_execution twinrun_serializer LIBRARIES twinrun_ops twinrun_interpreter twinrun_cpu
              twinrun_plugin_host)
twinrun_layer(inputs tools/inputs USES twinrun_api)
twinrun_layer(generation tools/generation USES twinrun_inputs)
twinrun_layer(verify tools/verify USES twinrun_generation LIBRARIES nlohmann_json::nlohmann_json)
twinrun_layer(reduce tools/reduce USES twinrun_verify)
twinrun_layer(fuzz tools/fuzz USES twinrun_reduce)
twinrun_layer(report tools/report USES twinrun_core LIBRARIES twinrun_verify)
twinrun_layer(bench tools/bench USES twinrun_verify LIBRARIES nlohmann_json::nlohmann_json)
twinrun_layer(tune tools/tune USES twinrun_verify)
twinrun_layer(op_benchmark tools/op_benchmark USES twinrun_verify twinrun_bench)
twinrun_layer(c_api libonnxruntime/api USES twinrun_verify LIBRARIES nlohmann_json::nlohmann_json)
twinrun_layer(cli tools/cli USES twinrun_fuzz twinrun_report twinrun_bench twinrun_op_benchmark twinrun_tune
              LIBRARIES twinrun_plugin_host CLI11::CLI11 nlohmann_json::nlohmann_json)

twinrun_register(TARGET twinrun_ops PATTERN ops/*/*_ops.cpp HEADER ops/all_ops.h
                 NAMESPACE twinrun FUNCTION add_all_ops REGISTRY OpRegistry)
twinrun_register(TARGET twinrun_common PATTERN backends/common/fused/*_ops.cpp HEADER backends/common/fused/fused.h
                 NAMESPACE twinrun FUNCTION add_all_fused_ops REGISTRY OpRegistry)
twinrun_register(TARGET twinrun_cpu PATTERN backends/cpu/operators/*_ops.cpp HEADER backends/cpu/cpu_backend.h
                 NAMESPACE twinrun::cpu FUNCTION add_all_own_ops REGISTRY OpRegistry)
twinrun_register(TARGET twinrun_cpu PATTERN backends/cpu/*/*_kernels.cpp HEADER backends/cpu/kernel_table.h
                 NAMESPACE twinrun::cpu FUNCTION add_all_kernels REGISTRY KernelTable)

# At -O2, GCC vectorizes only loops whose length it knows.
target_compile_options(twinrun_cpu PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)
# The interpreter's sums are vectorized across results, never within one, and round as they are written.
target_compile_options(twinrun_ops PRIVATE -ffp-contract=off)
# The cpu backend fuses a multiply-add only where its code says so. Its bits then do not depend on the compiler's
# choices for each instruction set.
target_compile_options(twinrun_cpu PRIVATE -ffp-contract=off)
set_source_files_properties(ops/common/matrix.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
# The loops of these select between values, which GCC vectorizes only if comparisons cannot trap.
set_source_files_properties(ops/common/error_rules.cpp ops/common/matmul_error.cpp ops/common/matmul_operand.cpp
                            ops/math/arithmetic_errors.cpp ops/nn/conv_error.cpp runtime/graph/bounded.cpp
                            tools/verify/survey.cpp PROPERTIES
                            COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>;-fno-math-errno;-fno-trapping-math;-fopenmp-simd")
# Nothing in these is hot, and they take twice as long to optimize as to parse.
foreach(layer cli fuzz reduce report)
  target_compile_options(twinrun_${layer} PRIVATE -O0)
endforeach()
# Under the sanitizers, GCC cannot compile Abseil's tests of pointers, and its tables would change their layout.
add_library(twinrun_abseil_settings INTERFACE)
target_compile_options(twinrun_abseil_settings INTERFACE
    "$<$<CONFIG:Sanitizers>:-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute;-DNDEBUG_SANITIZER>"
    # Protobuf's messages would gain a member that the compiled libraries lack.
    "$<$<CONFIG:Races>:-U__SANITIZE_THREAD__;-U__has_feature>")
target_link_libraries(twinrun_serializer PRIVATE twinrun_abseil_settings)
target_compile_definitions(twinrun_cli PRIVATE TWINRUN_VERSION="${PROJECT_VERSION}")
twinrun_embed(twinrun_bench models/zoo.json)

foreach(layer core api)
  target_compile_options(twinrun_${layer} PRIVATE -include ${PROJECT_SOURCE_DIR}/cmake/private_classes.h)
endforeach()
get_property(layers GLOBAL PROPERTY TWINRUN_LAYERS)
foreach(layer IN LISTS layers)
  twinrun_compile_in_units(${layer})
endforeach()

# What a program links: the public headers, and nothing of the layers'.
list(TRANSFORM layers REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_library(twinrun SHARED ${objects})
add_library(twinrun::twinrun ALIAS twinrun)
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(twinrun PROPERTIES SOVERSION 0 LINK_DEPENDS ${exports}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(twinrun INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:include>)
target_compile_features(twinrun INTERFACE cxx_std_20)
target_link_libraries(twinrun PRIVATE ${layers})
target_link_options(twinrun PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions)

add_executable(twinrun-command tools/cli/main.cpp)
set_target_properties(twinrun-command PROPERTIES OUTPUT_NAME twinrun)
target_link_libraries(twinrun-command PRIVATE twinrun)

# Libraries that the system's packages provide stay the system's. A sanitizer's run-time cannot be made private.
file(REAL_PATH ${hwy_DIR}/../../.. environment)
if(EXISTS ${environment}/conda-meta AND NOT CMAKE_CXX_FLAGS MATCHES -fsanitize AND NOT CMAKE_CROSSCOMPILING)
  set(TWINRUN_BUNDLES ON)
endif()

include(cmake/plugins.cmake)
include(cmake/libonnxruntime.cmake)
if(TWINRUN_BUILD_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/install.cmake)

if(TWINRUN_BUILD_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
if(TWINRUN_BUILD_TESTS)
  add_subdirectory(tests)
  add_executable(twinrun-operator-table tools/operator_table/main.cpp)
  target_link_libraries(twinrun-operator-table PRIVATE twinrun_api twinrun_cpu)
endif()
