# Plug-ins see the two headers of the ABI and nothing else of the tree, just as those that are built outside it.

# Below the folder that holds bin/ and lib/, in the build and in an installation alike.
set(TWINRUN_PLUGIN_FOLDER lib/twinrun/plugins)
target_compile_definitions(twinrun_plugin_host PRIVATE TWINRUN_PLUGIN_FOLDER="${TWINRUN_PLUGIN_FOLDER}")

set(TWINRUN_PLUGIN_HEADERS include/twinrun/plugin.h include/twinrun/plugin.hpp)
set(view ${PROJECT_BINARY_DIR}/layers/plugin)
file(MAKE_DIRECTORY ${view}/include/twinrun)
foreach(header IN LISTS TWINRUN_PLUGIN_HEADERS)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${header} ${view}/${header} SYMBOLIC)
endforeach()
add_library(twinrun_plugin INTERFACE)
set_target_properties(twinrun_plugin PROPERTIES EXPORT_NAME plugin)
target_include_directories(twinrun_plugin INTERFACE $<BUILD_INTERFACE:${view}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(twinrun_plugin INTERFACE cxx_std_20)

# twinrun_add_plugin(NAME SOURCE_FOLDER OUTPUT_FOLDER) makes the target and the file twinrun-NAME.
function(twinrun_add_plugin name folder output)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
  add_library(twinrun-${name} MODULE ${sources})
  set_target_properties(twinrun-${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${output})
  target_link_libraries(twinrun-${name} PRIVATE twinrun_plugin)
endfunction()

if(NOT TWINRUN_BUILD_PLUGINS)
  return()
endif()

find_package(OpenCL REQUIRED)
add_library(twinrun_opencl_api INTERFACE)
target_link_libraries(twinrun_opencl_api INTERFACE OpenCL::OpenCL)
target_compile_definitions(twinrun_opencl_api INTERFACE CL_TARGET_OPENCL_VERSION=120)
twinrun_add_plugin(opencl backends/opencl ${TWINRUN_PLUGIN_FOLDER})
# The kernel generator, which knows no driver.
file(GLOB generator CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/backends/gpu/*.cpp)
target_sources(twinrun-opencl PRIVATE ${generator})
twinrun_compile_in_units(twinrun-opencl)
target_link_libraries(twinrun-opencl PRIVATE twinrun_opencl_api)

twinrun_add_plugin(onnxruntime backends/onnxruntime ${TWINRUN_PLUGIN_FOLDER})
target_include_directories(twinrun-onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(twinrun-onnxruntime PRIVATE ${CMAKE_DL_LIBS})

set(TWINRUN_PLUGINS twinrun-opencl twinrun-onnxruntime)
add_dependencies(twinrun-command ${TWINRUN_PLUGINS})
