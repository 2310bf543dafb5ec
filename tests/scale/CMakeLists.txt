add_executable(shardkeep_scale EXCLUDE_FROM_ALL model.cc simulate.cc ../cpp/support/board.cc)
target_include_directories(shardkeep_scale PRIVATE ../cpp)
target_link_libraries(shardkeep_scale PRIVATE shardkeep)
