cmake_minimum_required(VERSION 3.22)
project(RunPackage LANGUAGES C)

find_package(Braze REQUIRED)
add_executable(run_package run_package.c)
target_link_libraries(run_package PRIVATE Braze::runtime)
