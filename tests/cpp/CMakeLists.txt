find_package(GTest REQUIRED)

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
