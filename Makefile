# Each target does its own set-up: system packages, then .venv, then the build.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip
# The workers share the cores, so their idle threads must sleep instead of spinning.
PARALLEL_PYTEST := OMP_WAIT_POLICY=passive $(BIN)/python -m pytest --numprocesses=auto
SOURCES := CMakeLists.txt $(shell find cmake include src python -type f ! -name '*.so' ! -name '*.pyc' \
    ! -path 'python/braze/*/*')
C_FILES := $(shell find bench examples include src python/extension tests -name '*.[ch]')
CONFIGURE := cmake -S . -G Ninja
DEBUGGABLE := -DCMAKE_BUILD_TYPE=RelWithDebInfo

.PHONY: demo install test test-c test-python test-sanitized test-slow test-operators test-checkpoints test-cuda-compile test-gpu lint format bench clean
.PHONY: test-families test-threads test-aarch64 test-avx512 fuzz lint-c lint-python
.NOTPARALLEL:

demo: install .venv/demo.group
	$(BIN)/python examples/embed_sentences.py

install: .venv/braze.installed

test: test-c test-python

test-c: build/develop/build.ninja
	cmake --build build/develop
	ctest --test-dir build/develop --output-on-failure --parallel $$(nproc)

# A test that hangs fails, with its stack.
test-python: install .venv/test.group
	$(PARALLEL_PYTEST) -o faulthandler_timeout=400 -o faulthandler_exit_on_timeout=true

test-sanitized: build/sanitize/build.ninja
	cmake --build build/sanitize
	ctest --test-dir build/sanitize --output-on-failure --parallel $$(nproc)

test-threads: build/threads/build.ninja
	cmake --build build/threads --target test_threads
	ctest --test-dir build/threads --output-on-failure -R '^test_threads$$'

test-aarch64 test-avx512: test-%: install .venv/test.group
	sh scripts/system-packages.sh libcmocka-dev $(if $(filter aarch64,$*),gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user,clang)
	sh tests/emulated/run.sh $*

# The corpus stays in build/fuzz, so each run goes on from the last.
FUZZERS ?= pt2 brz ir safetensors npy
FUZZ_SECONDS ?= 600
fuzz: install .venv/test.group build/fuzz/build.ninja
	cmake --build build/fuzz
	$(BIN)/python tests/fuzz/seeds.py build/fuzz/corpus $(FUZZERS)
	sh tests/fuzz/run.sh build/fuzz $(FUZZ_SECONDS) $(FUZZERS)

test-slow: install .venv/test.group
	$(PARALLEL_PYTEST) -m "slow and not checkpoints"

test-operators: install .venv/test.group
	cd tests && ../$(BIN)/python -m operator_sweep --report ../docs/operators.md

test-families: install .venv/families.group
	$(BIN)/python tests/sweep_families.py --page docs/models.md $(FAMILIES)

test-checkpoints: install .venv/test.group
	$(BIN)/python -m pytest -m checkpoints

test-cuda-compile: install .venv/test.group
	$(PARALLEL_PYTEST) --compile-cuda

# Without PyTorch's cache each tensor is an allocation of its own, whose bounds memcheck knows. The filter leaves out
# the samples that a library runs.
test-gpu: install .venv/test.group
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 --device cuda
	for tool in memcheck racecheck; do \
	    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $$tool --error-exitcode 1 \
	        --kernel-name kns=kernel_ --report-api-errors no \
	        $(BIN)/python -m pytest --device cuda tests/test_gpu_kernels.py \
	        -k 'staged or not (matmul or convolution or long_attention)' || exit; \
	done

lint: lint-c lint-python

lint-c: build/develop/build.ninja
	sh scripts/system-packages.sh clang-format clang-tidy libomp-dev
	clang-format --dry-run --Werror $(C_FILES)
	run-clang-tidy -quiet -p build/develop '^$(CURDIR)/(bench|examples|python|src|tests)/'

lint-python: install .venv/lint.group
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

format: .venv/lint.group
	sh scripts/system-packages.sh clang-format
	clang-format -i $(C_FILES)
	$(BIN)/ruff format

bench: install .venv/demo.group
	$(BIN)/python bench/measure.py

clean:
	rm -rf build .venv python/braze/*.so python/braze/bin python/braze/include python/braze/lib

.venv/created:
	sh scripts/system-packages.sh build-essential cmake ninja-build libxxhash-dev libjansson-dev \
	    libminizip-dev zlib1g-dev pkg-config python3-dev python3-venv
	$(PYTHON) -m venv .venv
	$(PIP) install --quiet 'pip>=25.1'
	touch $@

# A dependency group of pyproject.toml.
.venv/%.group: pyproject.toml .venv/created
	$(PIP) install --group $*
	touch $@

# pip byte-compiles what it installs, which spares the first compile many seconds of imports.
.venv/braze.installed: $(SOURCES) .venv/build.group
	$(PIP) install --no-build-isolation --config-settings=build-dir=build/wheel .
	touch $@

build/develop/build.ninja: | .venv/created
	sh scripts/system-packages.sh libcmocka-dev
	$(CONFIGURE) -B build/develop -DBRAZE_DEVELOP=ON -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"

build/sanitize/build.ninja: | .venv/created
	sh scripts/system-packages.sh libcmocka-dev
	$(CONFIGURE) $(DEBUGGABLE) -B build/sanitize -DBRAZE_SANITIZE=ON -DCMAKE_C_FLAGS_RELWITHDEBINFO="-O1 -g1"

build/threads/build.ninja: | .venv/created
	sh scripts/system-packages.sh libcmocka-dev
	$(CONFIGURE) $(DEBUGGABLE) -B build/threads -DBRAZE_TESTS=threads

build/fuzz/build.ninja: | .venv/created
	sh scripts/system-packages.sh clang libclang-rt-dev libomp-dev
	$(CONFIGURE) $(DEBUGGABLE) -B build/fuzz -DBRAZE_FUZZ=ON -DCMAKE_C_COMPILER=clang
