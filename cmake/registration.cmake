# Adds to TARGET the body of FUNCTION, which HEADER declares: one call of add_NAME(REGISTRY&) for each source NAME.cpp
# that matches PATTERN, in the order of their names. The calls are explicit because a linker may drop an object that
# registers itself.
function(twinrun_register)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "TARGET;PATTERN;HEADER;NAMESPACE;FUNCTION;REGISTRY" "")
  file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${arg_PATTERN})
  get_target_property(sources ${arg_TARGET} SOURCES)
  set(left_out ${files})
  list(REMOVE_ITEM left_out ${sources})
  list(REMOVE_ITEM files ${left_out})
  list(TRANSFORM files REPLACE ".*/(.*)\\.cpp$" "\\1" OUTPUT_VARIABLE names)
  list(SORT names)
  foreach(name IN LISTS names)
    string(APPEND declarations "void add_${name}(${arg_REGISTRY}& registry);\n")
    string(APPEND calls "  add_${name}(registry);\n")
  endforeach()
  set(source ${PROJECT_BINARY_DIR}/generated/${arg_FUNCTION}.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT "#include \"${arg_HEADER}\"
namespace ${arg_NAMESPACE} {
${declarations}void ${arg_FUNCTION}(${arg_REGISTRY}& registry) {
${calls}}
}
")
  target_sources(${arg_TARGET} PRIVATE ${source})
endfunction()
