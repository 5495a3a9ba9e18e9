# A 64-bit Raspberry Pi or an RK3399.
set(CMAKE_SYSTEM_PROCESSOR aarch64)
# Zig does not pass on the linker's fix for Cortex-A53 erratum 843419. Code in the tiny model has no `adrp` to need it,
# but cannot be linked into a program of over 1 MiB, as libedgert.a may be.
if(SKBUILD)
  set(CMAKE_C_FLAGS_INIT -mcmodel=tiny)
endif()
include(${CMAKE_CURRENT_LIST_DIR}/zig.cmake)
