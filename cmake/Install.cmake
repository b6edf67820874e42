include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tileweave)

install(TARGETS tileweave EXPORT tileweave)
install(TARGETS tileweave_command)
if(tileweave_has_mlir)
  install(TARGETS tileweave_compiler tileweave_codegen)
endif()
install(DIRECTORY include/tileweave TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

# The library's dependencies are private, so the exported target is all that the package needs.
install(EXPORT tileweave NAMESPACE tileweave:: FILE tileweave-config.cmake
  DESTINATION ${package_dir})
write_basic_package_version_file(tileweave-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/tileweave-config-version.cmake DESTINATION ${package_dir})
