# Builds for glibc 2.28 on the processor `manylinux_arch`, with the compiler and the libraries that
# scripts/toolchain.sh installs. Nothing is taken from the system.

cmake_path(SET toolchain NORMALIZE
           "${CMAKE_CURRENT_LIST_DIR}/../../build/toolchain-${manylinux_arch}")
set(triple ${manylinux_arch}-conda-linux-gnu)
set(CMAKE_CXX_COMPILER "${toolchain}/compiler/bin/${triple}-g++")

set(CMAKE_FIND_ROOT_PATH "${toolchain}/libraries" "${toolchain}/headers")
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)

if(NOT CMAKE_HOST_SYSTEM_PROCESSOR STREQUAL manylinux_arch)
  set(CMAKE_SYSTEM_NAME Linux)
  set(CMAKE_SYSTEM_PROCESSOR ${manylinux_arch})
  set(CMAKE_CROSSCOMPILING_EMULATOR
      qemu-${manylinux_arch} -L "${toolchain}/compiler/${triple}/sysroot")
endif()

# The systems of that age have a C++ library that is too old for C++20, so it is linked in. libgcc_s
# stays shared: glibc ends a thread with the system's unwinder, which a second copy would crash.
set(CMAKE_MODULE_LINKER_FLAGS_INIT "-static-libstdc++ -shared-libgcc")
# A shared fmt would be handed objects of our C++ library, and treat them as those of the system's.
set(SHARDKEEP_FMT_HEADER_ONLY ON CACHE BOOL "")
# nanobind would choose TLS descriptors, whose code in older glibc overwrites vector registers.
set(NB_HAS_MTLS_GNU2 OFF CACHE BOOL "")
# These builds start from scratch.
set(SHARDKEEP_UNITS 4 CACHE STRING "")
