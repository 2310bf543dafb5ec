# `cmake --install`: the command, the static library, its public headers, and the files that let
# `find_package(shardkeep)` find them.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/shardkeep")
install(TARGETS shardkeep_cli)
install(TARGETS shardkeep EXPORT shardkeep INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/shardkeep TYPE INCLUDE)
install(EXPORT shardkeep NAMESPACE shardkeep:: FILE shardkeep-targets.cmake
        DESTINATION "${config_dir}")

configure_file(cmake/shardkeep-config.cmake.in shardkeep-config.cmake @ONLY)
write_basic_package_version_file(shardkeep-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_BINARY_DIR}/shardkeep-config.cmake"
              "${PROJECT_BINARY_DIR}/shardkeep-config-version.cmake"
        DESTINATION "${config_dir}")
