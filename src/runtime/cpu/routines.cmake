# variant/ is compiled once for each instruction set and element type; the rest of this folder once.
file(GLOB shared_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
file(GLOB variant_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/variant/*.c)
target_sources(braze_runtime PRIVATE ${shared_sources})

function(braze_add_routines instruction_set)
    string(TOUPPER ${instruction_set} upper)
    foreach(bits 32 64)
        set(variant ${instruction_set}_f${bits})
        add_library(routines_${variant} OBJECT ${variant_sources})
        target_compile_definitions(routines_${variant} PRIVATE FOR_${upper} REAL_BITS=${bits} VARIANT=${variant})
        # Register tiles exist only once their loops are unrolled, so every build type optimizes. Line
        # tables serve a profiler; tracking each unrolled variable would double the build time. Nothing unwinds
        # through a routine, and the tables for that would be 3% of the library.
        target_compile_options(routines_${variant} PRIVATE -O2 -ffp-contract=fast ${ARGN}
                               $<$<CONFIG:Debug,RelWithDebInfo>:-g1> $<$<CONFIG:Release>:-fno-asynchronous-unwind-tables>)
        target_sources(braze_runtime PRIVATE $<TARGET_OBJECTS:routines_${variant}>)
    endforeach()
    # clang-tidy would read the same text again.
    if(NOT instruction_set STREQUAL "portable")
        set_target_properties(routines_${instruction_set}_f64 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    endif()
endfunction()

braze_add_routines(portable)
# Hardly anything runs these, and the library must stay under 1 MB.
target_compile_options(routines_portable_f64 PRIVATE -Os)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    braze_add_routines(x86_v3 -march=x86-64-v3)
    braze_add_routines(x86_v4 -march=x86-64-v4 -mprefer-vector-width=512)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
    # GCC's first scheduling pass hoists loads until a register tile spills.
    braze_add_routines(aarch64 $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()
