# twinrun_layer(NAME FOLDER USES targets... LIBRARIES targets... WITHOUT subfolders...) makes the static library
# twinrun_NAME of FOLDER.
#
# Includes are written from the root of the tree, but the root is on no include path. Each layer exports a folder that
# holds only a link to itself, so including a layer that is not among the dependencies fails to compile.
function(twinrun_layer name folder)
  cmake_parse_arguments(PARSE_ARGV 2 layer "" "" "USES;LIBRARIES;WITHOUT")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  foreach(subfolder IN LISTS layer_WITHOUT)
    list(FILTER sources EXCLUDE REGEX "/${folder}/${subfolder}/")
  endforeach()
  add_library(twinrun_${name} STATIC ${sources})
  set_property(GLOBAL APPEND PROPERTY TWINRUN_LAYERS twinrun_${name})

  set(view ${PROJECT_BINARY_DIR}/layers/${name})
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY ${view}/${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${view}/${folder} SYMBOLIC)
  target_include_directories(twinrun_${name} PUBLIC ${view})
  target_link_libraries(twinrun_${name} PUBLIC ${layer_USES} PRIVATE ${layer_LIBRARIES})
endfunction()
