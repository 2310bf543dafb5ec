# scikit-build-core names the last component when a wheel is for the stable ABI.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS *.cc)
shardkeep_join_sources(binding_sources "${CMAKE_CURRENT_SOURCE_DIR}")
if(SKBUILD_SABI_COMPONENT)
  set(abi STABLE_ABI)
  set(nanobind_suffix -abi3)
endif()
nanobind_add_module(_core ${abi} NB_DOMAIN shardkeep NB_SUPPRESS_WARNINGS NOMINSIZE
                    ${binding_sources})
target_include_directories(_core PRIVATE .)
target_link_libraries(_core PRIVATE shardkeep)
target_compile_options(nanobind-static${nanobind_suffix} PRIVATE -w)
# Hidden visibility does not reach the standard library's templates, or a copy of it that is linked
# in. Another extension could then replace those with its own versions.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_link_options(_core PRIVATE
                      "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
endif()

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION shardkeep)
else()
  set(package_dir "${PROJECT_SOURCE_DIR}/python/shardkeep")
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package_dir}")
  add_custom_target(stubs
    COMMAND "${Python_EXECUTABLE}" -m nanobind.stubgen -q -i "${PROJECT_SOURCE_DIR}/python"
            -m shardkeep._core -o "${package_dir}/_core.pyi"
    DEPENDS _core)
endif()
