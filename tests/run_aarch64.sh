#!/bin/sh
# Cross-compiles the runtime for AArch64, and runs the tests of its routines and a stored package under QEMU.
# Needs the Debian packages gcc-aarch64-linux-gnu and qemu-user and, after `dpkg --add-architecture arm64`,
# libjansson-dev:arm64, libminizip-dev:arm64 and zlib1g-dev:arm64.
set -eu
cd "$(dirname "$0")/.."
build=build/aarch64

cmake -S . -B $build -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_SYSTEM_NAME=Linux \
    -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc
cmake --build $build --target braze_runtime runtime
for source in tests/c/test_routines_*.c; do
    program=$build/$(basename "$source" .c)
    aarch64-linux-gnu-gcc -O2 -static -pthread -Iinclude -Isrc "$source" $build/libbraze_runtime.a -lm -o "$program"
    qemu-aarch64 "$program"
    echo "$program passed"
done

aarch64-linux-gnu-gcc -Iinclude examples/run_package/run_package.c -L$build/lib -lbraze_runtime -o $build/run_package
PYTHONPATH=tests${PYTHONPATH:+:$PYTHONPATH} "${PYTHON:-.venv/bin/python}" - <<END
import subprocess, numpy, torch
from stored_packages import Stored, example

numpy.save("$build/ids.npy", example(9).numpy())
emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", "LD_LIBRARY_PATH=$build/lib"]
files = ["tests/stored/version_1.brz", "$build/best.npy", "$build/ids.npy"]
subprocess.run([*emulator, "$build/run_package", *files], check=True)
torch.testing.assert_close(torch.from_numpy(numpy.load(files[1])), Stored()(example(9), keep=3)["best"])
print("the stored package passed")
END
