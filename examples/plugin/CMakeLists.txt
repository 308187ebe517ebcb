cmake_minimum_required(VERSION 3.25)
project(example LANGUAGES CXX)

find_package(twinrun CONFIG REQUIRED)

# Named twinrun-example.so, it is found by `--backend example` in a folder of TWINRUN_PLUGIN_PATH.
add_library(twinrun-example MODULE example.cpp)
set_target_properties(twinrun-example PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden)
target_link_libraries(twinrun-example PRIVATE twinrun::plugin)
