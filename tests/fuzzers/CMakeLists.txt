# Outside the sanitizers' build these are never compiled, but the lint needs their commands.
add_library(twinrun_coverage STATIC EXCLUDE_FROM_ALL coverage.cpp)
target_compile_options(twinrun_coverage PRIVATE -O2 -fno-sanitize=all)
target_link_options(twinrun_coverage INTERFACE LINKER:--wrap=__sanitizer_cov_trace_pc)

set(TWINRUN_LIBFUZZER "" CACHE FILEPATH "libclang_rt.fuzzer_no_main, for twinrun-libfuzzer")
add_executable(twinrun-libfuzzer EXCLUDE_FROM_ALL targets.cpp)
target_link_libraries(twinrun-libfuzzer PRIVATE twinrun_inputs ${TWINRUN_LIBFUZZER})

# One build serves the tests and the fuzzers. Comparisons are traced only where they are few.
if(CMAKE_BUILD_TYPE STREQUAL "Sanitizers")
  foreach(layer serializer graph ops common)
    target_compile_options(twinrun_${layer} PRIVATE -fsanitize-coverage=trace-pc)
    target_link_libraries(twinrun_${layer} PRIVATE twinrun_coverage)
  endforeach()
  target_compile_options(twinrun_serializer PRIVATE -fsanitize-coverage=trace-cmp)
endif()
