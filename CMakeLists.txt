cmake_minimum_required(VERSION 3.22)
project(shardkeep VERSION 0.1.0 LANGUAGES CXX)

option(SHARDKEEP_PYTHON "Build the Python extension" OFF)
option(SHARDKEEP_TESTS "Build the C++ tests" OFF)
option(SHARDKEEP_FUZZ "Build the libFuzzer targets, which need Clang" OFF)
set(SHARDKEEP_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Ray and others export their native symbols globally; hidden ones cannot clash with them.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Options are designated initializers that name only the fields they set.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
# GCC takes a source that a unit includes for a header.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
if(SHARDKEEP_SANITIZE)
  add_compile_options(-fsanitize=${SHARDKEEP_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SHARDKEEP_SANITIZE})
endif()
if(SHARDKEEP_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

include(cmake/Ccache.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Unity.cmake)

# Optimising CLI11 and toml++ would take longer than all the parsing that they will ever do.
set_source_files_properties(src/cli/parse.cc src/rules/rule_file.cc PROPERTIES COMPILE_OPTIONS -O0)

# Chosen at run time.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(src/base/hash128_avx2.cc PROPERTIES COMPILE_OPTIONS -mavx2)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set_source_files_properties(src/base/crc32c.cc PROPERTIES COMPILE_OPTIONS -march=armv8-a+crc)
  # Fused multiply-adds round differently, and an average must have the same bits everywhere.
  add_compile_options(-ffp-contract=off)
endif()

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cc)
list(FILTER core_sources EXCLUDE REGEX "/src/cli/main\\.cc$")
shardkeep_join_sources(core_sources "${PROJECT_SOURCE_DIR}/src")
add_library(shardkeep STATIC ${core_sources})
add_library(shardkeep::shardkeep ALIAS shardkeep)
target_compile_features(shardkeep INTERFACE cxx_std_20)
# The targets of this project use the internals. Once installed, it shows only include/.
target_include_directories(shardkeep PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
                                            "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>")
target_compile_definitions(shardkeep PUBLIC
                           $<BUILD_INTERFACE:SHARDKEEP_VERSION="${PROJECT_VERSION}">)
target_link_libraries(shardkeep PUBLIC $<BUILD_INTERFACE:shardkeep_dependencies>)

# A wheel has the console script instead.
if(NOT SKBUILD)
  add_executable(shardkeep_cli src/cli/main.cc)
  set_target_properties(shardkeep_cli PROPERTIES OUTPUT_NAME shardkeep)
  target_link_libraries(shardkeep_cli PRIVATE shardkeep)
  include(cmake/Install.cmake)
endif()

if(SHARDKEEP_PYTHON)
  add_subdirectory(python/bindings)
  if(NOT SKBUILD)
    add_subdirectory(tests/python/cloud)
  endif()
endif()
if(SHARDKEEP_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/scale)
endif()
if(SHARDKEEP_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
