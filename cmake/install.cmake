# One tree serves `cmake --install`, the CPack archive and, without the parts for C++, the wheel.
include(CMakePackageConfigHelpers)

# These search paths hold unless bundle.py sets its own.
set_target_properties(twinrun-command PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
set_target_properties(twinrun twinrun-command ${TWINRUN_PLUGINS} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS twinrun-command DESTINATION bin)
install(TARGETS ${TWINRUN_PLUGINS} DESTINATION ${TWINRUN_PLUGIN_FOLDER})
install(DIRECTORY models/digits/samples DESTINATION share/twinrun/digits)
install(FILES models/digits/model.onnx models/digits/README.md DESTINATION share/twinrun/digits)
install(DIRECTORY python/stand_in DESTINATION share/twinrun PATTERN __pycache__ EXCLUDE)
install(FILES LICENSE DESTINATION share/twinrun)

if(SKBUILD)
  # A wheel cannot hold links.
  install(TARGETS twinrun LIBRARY DESTINATION lib NAMELINK_SKIP)
  install(TARGETS twinrun-python DESTINATION .)
  set(bundle_options --manylinux)
else()
  install(TARGETS twinrun twinrun_plugin EXPORT twinrun LIBRARY DESTINATION lib)
  install(DIRECTORY include/twinrun DESTINATION include)
  install(EXPORT twinrun NAMESPACE twinrun:: FILE twinrunConfig.cmake DESTINATION lib/cmake/twinrun)
  write_basic_package_version_file(twinrunConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${PROJECT_BINARY_DIR}/twinrunConfigVersion.cmake DESTINATION lib/cmake/twinrun)
endif()

if(TWINRUN_BUNDLES)
  install(CODE "
    list(TRANSFORM CMAKE_INSTALL_MANIFEST_FILES PREPEND \"\$ENV{DESTDIR}\" OUTPUT_VARIABLE files)
    execute_process(COMMAND \"${environment}/bin/python\" -I \"${PROJECT_SOURCE_DIR}/scripts/bundle.py\"
                    --environment \"${environment}\" --nm \"${CMAKE_NM}\" --strip \"${CMAKE_STRIP}\" ${bundle_options}
                    \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\" \${files}
                    COMMAND_ERROR_IS_FATAL ANY)")
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME twinrun-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
include(CPack)
