# Installs the library for find_package and pkg-config. No file names the prefix, so it can be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS memweir memweir_headers EXPORT memweir
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/capi/include/ TYPE INCLUDE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/memweir)
install(EXPORT memweir NAMESPACE memweir:: FILE memweirConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(memweirConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/memweirConfigVersion.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH include_from_library
     ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/memweir.pc.in memweir.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/memweir.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
