set(manylinux_arch aarch64)
include("${CMAKE_CURRENT_LIST_DIR}/Manylinux.cmake")
