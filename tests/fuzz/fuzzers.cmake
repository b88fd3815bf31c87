# Each fuzz_*.c is a libFuzzer program. None has the CPU device or the routines, so none can run a file's machine code.
target_compile_options(braze_runtime PUBLIC -fsanitize=fuzzer-no-link -O1 -g1)
add_library(fuzz_support STATIC tests/fuzz/support.c tests/fuzz/mutate_json.c tests/fuzz/mutate_archive.c
            tests/fuzz/idle_device.c)
target_link_libraries(fuzz_support PUBLIC braze_runtime)
target_link_libraries(braze_runtime INTERFACE fuzz_support)
# What the mutators do is no coverage.
set_property(SOURCE tests/fuzz/mutate_json.c tests/fuzz/mutate_archive.c
             PROPERTY COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)

foreach(name npy safetensors brz pt2 ir)
    add_executable(fuzz_${name} tests/fuzz/fuzz_${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE fuzz_support)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer LINKER:--wrap=mmap)
endforeach()
target_link_libraries(fuzz_ir PRIVATE braze_compiler)
target_link_libraries(fuzz_pt2 PRIVATE braze_compiler)
target_link_options(fuzz_pt2 PRIVATE LINKER:--wrap=toolchain_compile)
