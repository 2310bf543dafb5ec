add_executable(shardkeep_scale EXCLUDE_FROM_ALL model.cc recovery.cc simulate.cc
               ../cpp/support/board.cc ../cpp/support/memory_disk.cc
               ../cpp/support/memory_network.cc ../cpp/support/memory_store.cc)
target_include_directories(shardkeep_scale PRIVATE ../cpp)
target_link_libraries(shardkeep_scale PRIVATE shardkeep)
