# Jansson, minizip and zlib, linked statically so that a wheel and the shared runtime stand alone.
add_library(braze_archives INTERFACE)
foreach(name jansson minizip z)
    find_library(BRAZE_ARCHIVE_${name} lib${name}.a)
    if(NOT BRAZE_ARCHIVE_${name})
        message(FATAL_ERROR "Braze needs lib${name}.a. On Debian and Ubuntu, install libjansson-dev, "
                            "libminizip-dev and zlib1g-dev.")
    endif()
endforeach()
# See src/package/minizip_memory.h.
set(minizip ${PROJECT_BINARY_DIR}/libminizip.a)
execute_process(COMMAND ${CMAKE_OBJCOPY} --redefine-sym malloc=minizip_allocate ${BRAZE_ARCHIVE_minizip} ${minizip}
                COMMAND_ERROR_IS_FATAL ANY)
target_link_libraries(braze_archives INTERFACE ${BRAZE_ARCHIVE_jansson} ${minizip} ${BRAZE_ARCHIVE_z})

# Debian compiles them for executables. They fit a shared library once their symbols are private to it, and
# Jansson's one use of libc's data is redirected (see src/package/json.c).
set(is_library $<NOT:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>>)
target_link_options(braze_archives INTERFACE $<${is_library}:LINKER:--wrap=stdin>
                    $<${is_library}:LINKER:--exclude-libs=libjansson.a:libminizip.a:libz.a>)
