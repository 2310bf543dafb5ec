# A project of its own, built against an installed shardkeep. See docs/cpp.md.
cmake_minimum_required(VERSION 3.22)
project(write_checkpoint LANGUAGES CXX)

find_package(shardkeep 0.1 REQUIRED)

add_executable(write_checkpoint write_checkpoint.cc)
target_link_libraries(write_checkpoint PRIVATE shardkeep::shardkeep)
