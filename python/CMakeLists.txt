find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# Warnings here would be about the headers of whichever Python this is.
add_compile_options(-Wno-error)
# Debian keeps part of Python's headers where a compiler with a sysroot does not look.
if(EXISTS /usr/include/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu AND Python_INCLUDE_DIRS MATCHES "^/usr/include/")
  add_compile_options(-idirafter/usr/include)
endif()

set(package ${PROJECT_BINARY_DIR}/python/twinrun)
file(GLOB sources CONFIGURE_DEPENDS binding/*.cpp)
nanobind_add_module(twinrun-python STABLE_ABI NB_SUPPRESS_WARNINGS ${sources})
set_target_properties(twinrun-python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
                      INSTALL_RPATH $ORIGIN/lib INSTALL_RPATH_USE_LINK_PATH ON)
target_link_libraries(twinrun-python PRIVATE twinrun)
target_compile_definitions(twinrun-python PRIVATE TWINRUN_VERSION="${PROJECT_VERSION}")

# Links give the build folder a package that is laid out as the wheel is.
if(IS_SYMLINK ${package}/share/twinrun/stand_in)
  file(REMOVE ${package}/share/twinrun/stand_in)
endif()
file(MAKE_DIRECTORY ${package}/share/twinrun/stand_in/onnxruntime)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/twinrun twinrun/*.py*)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/twinrun/${module} ${package}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/twinrun/onnxruntime ${package}/onnxruntime SYMBOLIC)
foreach(part onnxruntime/__init__.py onnxruntime-1.32.0.dist-info)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/stand_in/${part} ${package}/share/twinrun/stand_in/${part} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin ${package}/bin SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/models/digits ${package}/share/twinrun/digits SYMBOLIC)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/twinrun_command ${package}_command SYMBOLIC)

# It gets private libraries too. A Python that has loaded NumPy first holds the system's C++ runtime, which may be too old.
if(TWINRUN_BUNDLES AND NOT SKBUILD)
  list(TRANSFORM TWINRUN_PLUGINS REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE plugins)
  list(TRANSFORM TWINRUN_PLUGINS REPLACE ".+" "${package}/${TWINRUN_PLUGIN_FOLDER}/$<TARGET_FILE_NAME:\\0>"
       OUTPUT_VARIABLE copies)
  set(library ${package}/lib/$<TARGET_SONAME_FILE_NAME:twinrun>)
  file(MAKE_DIRECTORY ${package}/${TWINRUN_PLUGIN_FOLDER})
  add_dependencies(twinrun-python ${TWINRUN_PLUGINS})
  set_property(TARGET twinrun-python APPEND PROPERTY LINK_DEPENDS ${plugins})
  add_custom_command(TARGET twinrun-python POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E rm -f ${library} ${copies}
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:twinrun> ${library}
    COMMAND ${CMAKE_COMMAND} -E copy ${plugins} ${package}/${TWINRUN_PLUGIN_FOLDER}
    COMMAND ${environment}/bin/python -I ${PROJECT_SOURCE_DIR}/scripts/bundle.py --environment ${environment}
            --nm ${CMAKE_NM} --strip ${CMAKE_STRIP} --memo ${package}/lib/copied.json
            ${package} $<TARGET_FILE:twinrun-python> ${library} ${copies}
    VERBATIM)
else()
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib ${package}/lib SYMBOLIC)
endif()
