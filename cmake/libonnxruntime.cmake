# The stand-in for ONNX Runtime's C library. The functions are in Twinrun's own library, and small ones lead there.
set(TWINRUN_STAND_IN_FOLDER lib/twinrun/onnxruntime)
set(TWINRUN_PRELOAD_FOLDER lib/twinrun/exec)

target_include_directories(twinrun_c_api SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_compile_definitions(twinrun_c_api PRIVATE TWINRUN_VERSION="${PROJECT_VERSION}")

# Each slot needs a name for its refusal.
file(READ ${ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h header)
string(FIND "${header}" "\nstruct OrtApi {" start)
string(SUBSTRING "${header}" ${start} -1 header)
string(FIND "${header}" "\n};" length)
string(SUBSTRING "${header}" 0 ${length} header)
string(REPLACE "ORT_CLASS_RELEASE(" "ORT_API2_STATUS(Release" header "${header}")
string(REGEX MATCHALL "\n +(ORT_API2_STATUS\\(|ORT_API_T\\([^,]+, |[A-Za-z][^\n(]*\\(ORT_API_CALL ?\\* ?)[A-Za-z0-9_]+" functions "${header}")
list(TRANSFORM functions REPLACE "^.*[^A-Za-z0-9_]([A-Za-z0-9_]+)$" "TWINRUN_REFUSE(\\1)\n")
list(JOIN functions "" functions)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/layers/c_api/onnxruntime_functions.def CONTENT "${functions}")

# The folder is below an installation's prefix, and in a build below `root`.
function(twinrun_add_stand_in target root folder file)
  add_library(${target} MODULE libonnxruntime/entry.cpp ${ARGN})
  # With a SONAME, the loader would match it to a client's list of libraries, and warn that it lacks their versions.
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${file} NO_SONAME ON
                        LIBRARY_OUTPUT_DIRECTORY ${root}/${folder})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
  file(RELATIVE_PATH prefix /${folder} /)
  target_compile_definitions(${target} PRIVATE TWINRUN_PREFIX="${prefix}"
                             TWINRUN_LIBRARY="$<TARGET_SONAME_FILE_NAME:twinrun>")
  # They go into programs that have no C++ runtime and no sanitizer.
  target_compile_options(${target} PRIVATE -O2 -fno-exceptions -fno-threadsafe-statics -fno-sanitize=all)
  target_link_options(${target} PRIVATE -fno-sanitize=all)
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(twinrun-command ${target})
  install(TARGETS ${target} DESTINATION ${folder})
endfunction()

twinrun_add_stand_in(twinrun-libonnxruntime ${PROJECT_BINARY_DIR} ${TWINRUN_STAND_IN_FOLDER} libonnxruntime)
twinrun_add_stand_in(twinrun-preload ${PROJECT_BINARY_DIR} ${TWINRUN_PRELOAD_FOLDER} twinrun-preload
                     libonnxruntime/preload.cpp)
# onnxruntime-genai looks for it in the Python package `onnxruntime`.
twinrun_add_stand_in(twinrun-capi ${PROJECT_BINARY_DIR}/python/twinrun share/twinrun/stand_in/onnxruntime/capi
                     libonnxruntime)
target_compile_definitions(twinrun_cli PRIVATE TWINRUN_PRELOAD="${TWINRUN_PRELOAD_FOLDER}/twinrun-preload.so"
                           TWINRUN_STAND_IN="${TWINRUN_STAND_IN_FOLDER}/libonnxruntime.so")

# The name that linked programs ask for. A wheel cannot hold links.
set(versioned ${PROJECT_BINARY_DIR}/${TWINRUN_STAND_IN_FOLDER}/libonnxruntime.so.1)
add_custom_command(TARGET twinrun-libonnxruntime POST_BUILD
                   COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:twinrun-libonnxruntime> ${versioned})
install(PROGRAMS ${versioned} DESTINATION ${TWINRUN_STAND_IN_FOLDER})
