#!/bin/sh
# Cross-compiles the CPU routines for AArch64 and runs their tests under QEMU.
# Needs the Debian packages gcc-aarch64-linux-gnu and qemu-user.
set -eu
cd "$(dirname "$0")/.."
build=build/aarch64

cmake -S . -B $build -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_SYSTEM_NAME=Linux \
    -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc
cmake --build $build --target braze_runtime
for source in tests/c/test_routines_*.c; do
    program=$build/$(basename "$source" .c)
    aarch64-linux-gnu-gcc -O2 -static -pthread -Iinclude -Isrc "$source" $build/libbraze_runtime.a -lm -o "$program"
    qemu-aarch64 "$program"
    echo "$program passed"
done
