set(manylinux_arch x86_64)
include("${CMAKE_CURRENT_LIST_DIR}/Manylinux.cmake")
