# A Raspberry Pi with a 32-bit system.
set(CMAKE_SYSTEM_PROCESSOR armv7l)
include(${CMAKE_CURRENT_LIST_DIR}/zig.cmake)
