# Finds the libraries that the core needs and gathers them in `shardkeep_dependencies`.
# Everything that is missing is reported at once, with the command that installs it.

add_library(shardkeep_dependencies INTERFACE)
set(missing_packages "")
set(shardkeep_library_names "")  # For the installed package to find again.

# `library` is empty for one that is only headers.
macro(shardkeep_require package header library)
  find_path(${package}_INCLUDE ${header})
  if("${library}" STREQUAL "")
    set(${package}_LIBRARY "")
  else()
    find_library(${package}_LIBRARY ${library})
    list(APPEND shardkeep_library_names ${library})
  endif()
  if(NOT ${package}_INCLUDE OR ${package}_LIBRARY MATCHES "NOTFOUND$")
    list(APPEND missing_packages ${package})
  else()
    target_include_directories(shardkeep_dependencies SYSTEM INTERFACE ${${package}_INCLUDE})
    target_link_libraries(shardkeep_dependencies INTERFACE ${${package}_LIBRARY})
  endif()
endmacro()

shardkeep_require(libzstd-dev zstd.h zstd)
shardkeep_require(zlib1g-dev zlib.h z)
shardkeep_require(libblosc-dev blosc.h blosc)
shardkeep_require(libisal-dev isa-l/crc.h isal)
shardkeep_require(libfmt-dev fmt/core.h fmt)
shardkeep_require(libboost1.81-dev boost/beast/http.hpp "")
shardkeep_require(libxxhash-dev xxhash.h "")
shardkeep_require(nlohmann-json3-dev nlohmann/json.hpp "")
shardkeep_require(libcli11-dev CLI/CLI.hpp "")
shardkeep_require(libtomlplusplus-dev toml++/toml.h "")

if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR
    "shardkeep needs libraries that are not installed. On Debian or Ubuntu, run:\n"
    "  sudo apt-get install ${missing_packages}\n"
    "Elsewhere, install the same libraries and add their prefix to CMAKE_PREFIX_PATH.")
endif()

find_package(Threads REQUIRED)
target_link_libraries(shardkeep_dependencies INTERFACE Threads::Threads)
