# The builds of the C tests that BRAZE_TESTS names. "plain" changes nothing.
add_executable(run_package examples/run_package/run_package.c)
target_link_libraries(run_package PRIVATE braze_runtime)

if(BRAZE_TESTS STREQUAL "threads")
    # The routines are left out, like generated code. TSan cannot see OpenMP's barriers anyway.
    target_compile_options(braze_runtime PUBLIC -fsanitize=thread -O0)
    target_link_options(braze_runtime PUBLIC -fsanitize=thread)
elseif(BRAZE_TESTS STREQUAL "avx512")
    foreach(routines routines_x86_v4_f32 routines_x86_v4_f64)
        target_compile_options(${routines} PRIVATE -O1 -g0 -mno-avx512f -Wno-psabi
                               -include ${PROJECT_SOURCE_DIR}/tests/emulated/avx512.h)
    endforeach()
    set_property(SOURCE src/base/target.c PROPERTY COMPILE_OPTIONS "-D__builtin_cpu_supports(feature)=1")
endif()
