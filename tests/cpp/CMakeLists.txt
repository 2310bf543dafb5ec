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
add_test(NAME shardkeep_tests COMMAND shardkeep_tests)
