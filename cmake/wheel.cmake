# What a wheel holds beside the Python sources.
find_package(Python REQUIRED COMPONENTS Interpreter)
set(header ${PROJECT_SOURCE_DIR}/runtime/include/edgert.h)
set(generator ${PROJECT_SOURCE_DIR}/cmake/generate_ffi.py)
add_custom_command(OUTPUT _ffi.py COMMAND ${Python_EXECUTABLE} ${generator} ${header} _ffi.py
                   DEPENDS ${header} ${generator})
add_custom_target(ffi ALL DEPENDS _ffi.py)

install(FILES ${PROJECT_BINARY_DIR}/_ffi.py DESTINATION edgert)
install(TARGETS edgert edgert-run DESTINATION edgert)
# `--on` builds edgert-run for the board from these.
install(DIRECTORY runtime native DESTINATION edgert/c_sources)
install(FILES cmake/toolchains/zig-targets.txt DESTINATION edgert/c_sources)
