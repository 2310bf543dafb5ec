if(CMAKE_CROSSCOMPILING)
  set(SHARDKEEP_GTEST_SOURCE /usr/src/googletest CACHE PATH "GoogleTest's sources")
  set(INSTALL_GTEST OFF)
  set(CMAKE_POLICY_VERSION_MINIMUM 3.10)
  add_subdirectory("${SHARDKEEP_GTEST_SOURCE}" googletest EXCLUDE_FROM_ALL)
  foreach(library IN ITEMS gtest gmock gtest_main)
    target_compile_options(${library} PRIVATE -O0 -w)
  endforeach()
else()
  find_package(GTest REQUIRED)
endif()

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cc)
shardkeep_join_sources(test_sources "${CMAKE_CURRENT_SOURCE_DIR}")
add_executable(shardkeep_tests ${test_sources})
target_include_directories(shardkeep_tests PRIVATE .)
target_compile_definitions(shardkeep_tests PRIVATE
  SHARDKEEP_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
target_link_libraries(shardkeep_tests PRIVATE shardkeep GTest::gmock GTest::gtest_main)
# Compiling the tests takes far longer than running them.
target_compile_options(shardkeep_tests PRIVATE -O0)
target_precompile_headers(shardkeep_tests PRIVATE <gtest/gtest.h> <gmock/gmock.h>)
# In parts that ctest can run side by side. A process for each test would start too slowly.
foreach(part RANGE 3)
  add_test(NAME part_${part} COMMAND shardkeep_tests)
  set_tests_properties(part_${part} PROPERTIES
                       ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${part}")
endforeach()
# What reaches the operating system runs again, on the fallbacks of base/platform.h.
add_test(NAME portable COMMAND shardkeep_tests
         --gtest_filter=Platform.*:*/local*:LocalStore.*:OpenLocal.*:*Buffer.*:Arena.*:PublicApi.*:ReadArrays.*:Save.*)
set_tests_properties(portable PROPERTIES ENVIRONMENT SHARDKEEP_PORTABLE=1)
