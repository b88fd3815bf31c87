#!/bin/sh
# Usage: run.sh BUILD SECONDS NAME...
# Runs each fuzzer on the corpus in BUILD/corpus/NAME until it has had SECONDS of processor time, or a finding.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
build=$(cd "$1" && pwd)
seconds=$2
shift 2
# A file may ask for any amount of memory, and must get an error.
export ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=64:quarantine_size_mb=32:malloc_context_size=8
export UBSAN_OPTIONS=print_stacktrace=1

for name; do
    dictionary=$here/$name.dict
    [ -f "$dictionary" ] || dictionary=$build/corpus/$name.dict
    status=0
    # libFuzzer's own limits count the time on the clock.
    (cd "$build/corpus/$name" && ulimit -S -t "$seconds" && ulimit -c 0 &&
        exec "$build/fuzz_$name" . -dict="$dictionary" -artifact_prefix="$build/$name-" -timeout=300 \
            -malloc_limit_mb=2000000000 -report_slow_units=300) || status=$?
    if [ "$(kill -l $status 2>/dev/null)" != XCPU ]; then
        echo "fuzz_$name has a finding: see $build/$name-*" >&2
        exit 1
    fi
    echo "fuzz_$name ran for $seconds s of processor time without a finding"
done
