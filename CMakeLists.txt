cmake_minimum_required(VERSION 3.22)
project(Braze VERSION 0.1.0 LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -ffp-contract=off)
add_compile_definitions(_GNU_SOURCE BRAZE_VERSION="${PROJECT_VERSION}")
include_directories(include src)

find_package(OpenMP REQUIRED COMPONENTS C)

file(GLOB runtime_sources CONFIGURE_DEPENDS src/base/*.c src/package/*.c src/runtime/*.c)
add_library(braze_runtime STATIC ${runtime_sources})
target_link_libraries(braze_runtime PUBLIC OpenMP::OpenMP_C m ${CMAKE_DL_LIBS})
include(src/runtime/cpu/routines.cmake OPTIONAL)

file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS
     src/ir/*.c src/aten/*.c src/passes/*.c src/schedule/*.c src/codegen/*.c src/compiler/*.c)
add_library(braze_compiler STATIC ${compiler_sources})
target_link_libraries(braze_compiler PUBLIC braze_runtime)
