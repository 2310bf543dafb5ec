# Compiles through ccache where it is installed. Paths are hashed relative to the checkout, so a
# copy of it, such as the one that pip builds, reuses the same objects.

find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" "${CCACHE}")
endif()
