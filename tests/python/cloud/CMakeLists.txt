# The C++ suite of stores as a Python module, since the real buckets exist only under Python.
find_package(GTest QUIET)
if(NOT GTest_FOUND)
  return()
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

nanobind_add_module(_store_suite NB_DOMAIN shardkeep NB_SUPPRESS_WARNINGS NOMINSIZE
                    store_suite_module.cc ../../cpp/store/store_suite.cc)
target_include_directories(_store_suite PRIVATE ../../cpp)
target_link_libraries(_store_suite PRIVATE shardkeep GTest::gtest)
target_compile_options(_store_suite PRIVATE -O0)
set_target_properties(_store_suite PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
