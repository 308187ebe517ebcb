# The command, its plug-ins, and the package that a plug-in is built against. Libraries are looked for in lib/, and then
# where they were found for the build.
include(CMakePackageConfigHelpers)

set_target_properties(twinrun-command PROPERTIES INSTALL_RPATH $ORIGIN/../lib INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS twinrun-command DESTINATION bin)
foreach(plugin IN LISTS TWINRUN_PLUGINS)
  set_target_properties(${plugin} PROPERTIES INSTALL_RPATH $ORIGIN/../.. INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${plugin} DESTINATION ${TWINRUN_PLUGIN_FOLDER})
endforeach()

install(FILES ${TWINRUN_PLUGIN_HEADERS} DESTINATION include/twinrun)
install(TARGETS twinrun_plugin EXPORT twinrun)
install(EXPORT twinrun NAMESPACE twinrun:: FILE twinrunConfig.cmake DESTINATION lib/cmake/twinrun)
write_basic_package_version_file(twinrunConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/twinrunConfigVersion.cmake DESTINATION lib/cmake/twinrun)
