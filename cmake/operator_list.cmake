# Writes add_all_ops(), which calls add_NAME_ops() for each file ops/FAMILY/NAME_ops.cpp.
# The calls are explicit because a linker may drop an object that registers itself from a static library.
function(twinrun_add_operator_list target)
  file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/ops/*/*_ops.cpp)
  foreach(file IN LISTS files)
    cmake_path(GET file STEM name)
    string(APPEND declarations "void add_${name}(OpRegistry& ops);\n")
    string(APPEND calls "  add_${name}(ops);\n")
  endforeach()
  set(list ${PROJECT_BINARY_DIR}/generated/all_ops.cpp)
  file(CONFIGURE OUTPUT ${list} CONTENT "#include \"ops/all_ops.h\"
namespace twinrun {
${declarations}void add_all_ops(OpRegistry& ops) {
${calls}}
}
")
  target_sources(${target} PRIVATE ${list})
endfunction()
