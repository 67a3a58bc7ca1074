# shellcheck shell=bash
# The fuzzers and the soak. It is sourced by ./dev, in the project's root.

# shellcheck source=scripts/setup.sh
source scripts/setup.sh

# Each fuzzer, with the inputs that it gets in `./dev test`.
declare -A short_fuzz_runs=(
  [calls]=200 [programs]=400 [settings]=2000 [system_files]=2000 [readers]=2000
)

# build_stress TREE [CMAKE_ARGUMENT...]. These drive no GPU, so those back ends are left out.
build_stress() {
  cmake -S tests/stress -B "build/$1" -G Ninja --log-level=ERROR --no-warn-unused-cli \
    -DMEMWEIR_CUDA_INCLUDE_DIR=OFF -DMEMWEIR_VULKAN_INCLUDE_DIR=OFF "${@:2}"
  cmake --build "build/$1"
}

# build_fuzzers TREE OPTIMISATION
build_fuzzers() {
  need_system compiler cmake ninja python libfuzzer
  local clang
  clang=$(clang_with_libfuzzer)
  step "Building the fuzzers"
  build_stress "$1" -DMEMWEIR_FUZZ=ON -DMEMWEIR_SANITIZE=address,undefined \
    -DCMAKE_CXX_COMPILER="$clang" -DCMAKE_C_COMPILER="${clang/clang++/clang}" \
    -DCMAKE_BUILD_TYPE=Debug \
    -DCMAKE_CXX_FLAGS_DEBUG="$2 -gline-tables-only -gdwarf-4 -D_GLIBCXX_ASSERTIONS"
  need_python_packages --only-binary :all: "atheris; platform_machine == 'x86_64'"
  python3 tests/fuzz/seeds.py "build/$1/corpus"
}

# fuzz_one TREE NAME [LIBFUZZER_ARGUMENT...]. It needs memweir in .venv.
fuzz_one() {
  local tree=$PWD/build/$1 name=$2
  local fuzzer=("$tree/fuzz/fuzz_$name") work=$tree/work/$name
  if [[ $name == readers ]]; then
    fuzzer=("$PWD/.venv/bin/python" "$PWD/tests/fuzz/readers.py")
    if [[ $(uname -m) != x86_64 ]]; then
      echo "Going on without the Python readers: Atheris has no wheel for this machine." >&2
      return
    fi
  fi
  mkdir -p "$work"
  # The linker's addr2line saves installing all of LLVM for its symbolizer.
  if (cd "$work" && ASAN_SYMBOLIZER_PATH=$(command -v addr2line) PYTHONHASHSEED=0 \
    without_aslr "${fuzzer[@]}" "$tree/corpus/$name" \
    -max_len=4096 -timeout=120 -reload=0 -print_funcs=0 "${@:3}" &>log); then
    echo "$name: $(grep DONE "$work/log")"
  else
    tail -n 60 "$work/log" >&2
    echo "$name failed. To repeat it, in $work: ${fuzzer[*]} FILE" >&2
    return 1
  fi
}

# fuzz_all TREE [LIBFUZZER_ARGUMENT...], where RUNS stands for each one's short run.
fuzz_all() {
  local name started=() status=0 job options=("${@:2}")
  for name in readers calls programs settings system_files; do
    if ((${#started[@]} >= jobs)); then
      wait "${started[0]}" || status=1
      started=("${started[@]:1}")
    fi
    fuzz_one "$1" "$name" "${options[@]/RUNS/${short_fuzz_runs[$name]}}" &
    started+=($!)
  done
  for job in "${started[@]}"; do wait "$job" || status=1; done
  ((status == 0)) || die "a fuzzer has found a fault"
}

# The same inputs each time. Compiling takes longer than running them, so nothing is optimised.
short_fuzz() {
  rm -rf build/fuzz-short/corpus
  build_fuzzers fuzz-short -O0
  step "A short, seeded run of each fuzzer"
  fuzz_all fuzz-short -seed=1 -runs=RUNS
}

run_fuzz() {
  local seconds=${1-60}
  [[ $seconds =~ ^[1-9][0-9]{0,8}$ ]] || die "the seconds must be a whole number above 0"
  build_fuzzers fuzz -O1
  install_memweir
  step "Running each fuzzer for $seconds seconds"
  fuzz_all fuzz "-max_total_time=$seconds"
}

run_soak() {
  need_system compiler cmake ninja
  step "Building the soak"
  build_stress soak -DCMAKE_BUILD_TYPE=Release
  step "Soaking"
  build/soak/soak "${1-100000000}" "${@:2}"
}
