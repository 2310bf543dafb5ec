find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS *.cc)
shardkeep_join_sources(binding_sources "${CMAKE_CURRENT_SOURCE_DIR}")
nanobind_add_module(_core NB_DOMAIN shardkeep NB_SUPPRESS_WARNINGS NOMINSIZE ${binding_sources})
target_include_directories(_core PRIVATE .)
target_link_libraries(_core PRIVATE shardkeep)
target_compile_options(nanobind-static PRIVATE -w)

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
