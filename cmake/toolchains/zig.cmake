# Cross-compiles with Zig's clang, which brings the headers and symbols of an old glibc. `pip install ziglang` has it.
set(CMAKE_SYSTEM_NAME Linux)
find_program(ZIG NAMES python-zig zig REQUIRED)
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG)

# CMake wants each tool as one program.
function(zig_tool variable)
  set(script ${CMAKE_BINARY_DIR}/zig-${ARGV1})
  list(JOIN ARGN " " arguments)
  file(WRITE ${script} "#!/bin/sh\nexec '${ZIG}' ${arguments} \"$@\"\n")
  execute_process(COMMAND chmod +x ${script})
  set(${variable} ${script} CACHE FILEPATH "")
endfunction()

file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/zig-targets.txt zig_target REGEX "^${CMAKE_SYSTEM_PROCESSOR} ")
string(REPLACE "${CMAKE_SYSTEM_PROCESSOR} " "" zig_target "${zig_target}")
# Without these flags, CMake's first probe makes Zig build debugging versions of its own libraries, for over a minute.
zig_tool(CMAKE_C_COMPILER cc ${zig_target} -O2 -s)
zig_tool(CMAKE_AR ar)
zig_tool(CMAKE_RANLIB ranlib)
# The workstation's `strip` cannot read another architecture's files, so Zig strips.
set(CMAKE_STRIP true CACHE FILEPATH "")
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
