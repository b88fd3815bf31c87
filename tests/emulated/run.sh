#!/bin/sh
# Usage: run.sh aarch64|avx512
# Tests an instruction set that this x86-64 machine lacks: the routines, the vector library, and whole packages.
#
# aarch64 is cross-compiled and runs under QEMU. Beside what `make test-aarch64` installs, it needs
# lib{cmocka,jansson,minizip}-dev:arm64, zlib1g-dev:arm64 and libgomp1:arm64, after `dpkg --add-architecture arm64`.
# avx512 needs AVX2 and Clang: see avx512.h.
set -eu
cd "$(dirname "$0")/../.."
build=build/$1
configure() {
    cmake -S . -B "$build" -G Ninja "$@"
}

case $1 in
aarch64)
    target=aarch64 compiler=aarch64-linux-gnu-gcc emulator=qemu-aarch64
    configure -DBRAZE_TESTS=plain -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS=-O1 -DCMAKE_SYSTEM_NAME=Linux \
        -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER=$compiler
    # Debian has AArch64's C library in one of two places, and its parts must all come from the same.
    [ -e /lib/ld-linux-aarch64.so.1 ] || export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
    ;;
avx512)
    target=x86-64-v4 compiler=$PWD/tests/emulated/cc-without-avx512 emulator=
    configure -DBRAZE_TESTS=avx512 -DCMAKE_BUILD_TYPE=RelWithDebInfo
    ;;
*)
    echo "usage: $0 aarch64|avx512" >&2
    exit 2
    ;;
esac

tests=$(basename -s .c tests/c/test_routines_*.c tests/c/test_vector_*.c)
cmake --build "$build" --target run_package $tests
for test in $tests; do
    CC=$compiler $emulator "$build/$test"
    echo "$test passed"
done
[ $target = aarch64 ] || export CC="$compiler"
PYTHONPATH=tests${PYTHONPATH:+:$PYTHONPATH} "${PYTHON:-.venv/bin/python}" tests/emulated/check_packages.py \
    $target $emulator "$build/run_package"
