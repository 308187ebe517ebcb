# A project that uses an installed Twinrun:
#   cmake -S examples -B my-build -DCMAKE_PREFIX_PATH=WHERE_TWINRUN_IS && cmake --build my-build
cmake_minimum_required(VERSION 3.25)
project(examples LANGUAGES CXX)

find_package(twinrun 0.1 CONFIG REQUIRED)

foreach(example classify build_graph generate)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE twinrun::twinrun)
endforeach()
