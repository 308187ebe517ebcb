# Where the libraries are not to be found, as under `pip install git+URL`, takes them and the compiler from the
# environment that ./dev makes. This runs before a compiler is chosen.
if(NOT DEFINED TWINRUN_FETCH_LIBRARIES)
  set(lacks_libraries OFF)
  set(headers onnx/onnx_pb.h hwy/highway.h CLI/CLI.hpp spdlog/spdlog.h leptonica/allheaders.h)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    list(APPEND headers oneapi/dnnl/dnnl.h)
  endif()
  foreach(header IN LISTS headers)
    unset(folder)
    find_path(folder ${header} NO_CACHE)
    if(NOT folder)
      set(lacks_libraries ON)
    endif()
  endforeach()
  option(TWINRUN_FETCH_LIBRARIES "Build with the compiler and libraries of environment.yml" ${lacks_libraries})
endif()
if(NOT TWINRUN_FETCH_LIBRARIES)
  return()
endif()
if(CMAKE_CXX_COMPILER_LOADED)
  message(FATAL_ERROR "Twinrun's libraries were not found. Install Twinrun, and use find_package(twinrun).")
endif()

execute_process(COMMAND ${PROJECT_SOURCE_DIR}/dev environment OUTPUT_VARIABLE prefix OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET prefix PARENT_PATH cache)
list(PREPEND CMAKE_PREFIX_PATH ${prefix})
set(CMAKE_CXX_COMPILER ${prefix}/bin/g++)
set(ENV{PATH} "$ENV{PATH}:${prefix}/${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu/bin")  # For ar, nm and strip.
set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_DIR=${cache}/ccache CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
    CCACHE_NOHASHDIR=1 ${prefix}/bin/ccache)
# The flags of ./dev, so that the two share compiled files.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "")
set(TWINRUN_WERROR ON CACHE BOOL "")
