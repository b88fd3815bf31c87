# The runtime as users link it, and all that `cmake --install` and the wheel hold.

# A wheel has its prefix in the Python package.
if(SKBUILD)
    set(CMAKE_INSTALL_BINDIR ${SKBUILD_SCRIPTS_DIR})
    set(CMAKE_INSTALL_LIBDIR braze/lib)
    set(CMAKE_INSTALL_INCLUDEDIR braze/include)
elseif(BRAZE_DEVELOP)
    set(CMAKE_INSTALL_LIBDIR lib)
    set(CMAKE_INSTALL_MESSAGE NEVER)
endif()
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# One object holds the runtime and what it uses of Jansson, minizip and zlib. Only the public functions stay
# global, so that even the static library clashes with nothing in a user's program.
# The definition of stdin does what archives.cmake has --wrap do, which crashes GNU ld in a partial link.
# Sections stay apart, so that the last link can drop what only the compiler calls.
set(whole_runtime ${PROJECT_BINARY_DIR}/braze_runtime.o)
add_custom_command(
    OUTPUT ${whole_runtime} DEPENDS braze_runtime VERBATIM COMMAND_EXPAND_LISTS
    COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -Wl,-d -o ${whole_runtime} -Wl,--defsym=stdin=__wrap_stdin
            -Wl,--unique=.text* -Wl,--unique=.rodata* -Wl,--unique=.data.rel*
            -Wl,--whole-archive $<TARGET_FILE:braze_runtime> -Wl,--no-whole-archive
            $<TARGET_PROPERTY:braze_archives,INTERFACE_LINK_LIBRARIES>
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=braze_* ${whole_runtime})
add_custom_target(whole_runtime DEPENDS ${whole_runtime})

add_library(runtime SHARED ${whole_runtime})
add_library(runtime_static STATIC ${whole_runtime})
foreach(library runtime runtime_static)
    add_dependencies(${library} whole_runtime)
    set_target_properties(${library} PROPERTIES OUTPUT_NAME braze_runtime LINKER_LANGUAGE C SOVERSION 0
                          ARCHIVE_OUTPUT_DIRECTORY lib LIBRARY_OUTPUT_DIRECTORY lib)
endforeach()
set(system_libraries ${OpenMP_C_LIB_NAMES} m ${CMAKE_DL_LIBS})
target_link_libraries(runtime PRIVATE OpenMP::OpenMP_C m ${CMAKE_DL_LIBS})
target_link_options(runtime PRIVATE LINKER:--gc-sections LINKER:--as-needed LINKER:--no-undefined LINKER:-Bsymbolic-functions)
target_link_libraries(runtime_static INTERFACE ${system_libraries})

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Braze)
write_basic_package_version_file(BrazeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
list(JOIN system_libraries " -l" private_libraries)
file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/braze.pc.in braze.pc @ONLY)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)
install(TARGETS runtime runtime_static EXPORT Braze INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT Braze NAMESPACE Braze:: FILE BrazeConfig.cmake DESTINATION ${cmake_folder})
install(FILES ${PROJECT_BINARY_DIR}/BrazeConfigVersion.cmake DESTINATION ${cmake_folder})
install(FILES ${PROJECT_BINARY_DIR}/braze.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
# The compiler is no library of its own.
install(DIRECTORY include/braze TYPE INCLUDE PATTERN compiler.h EXCLUDE PATTERN compare.h EXCLUDE PATTERN training.h EXCLUDE)
install(TARGETS braze COMPONENT command)

# Gives python/braze the layout that it has in a wheel, for the tests.
if(BRAZE_DEVELOP)
    set_target_properties(braze PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/braze/bin)
    add_custom_target(stage ALL DEPENDS braze runtime runtime_static VERBATIM
                      COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --component runtime
                              --prefix ${PROJECT_SOURCE_DIR}/python/braze)
endif()
