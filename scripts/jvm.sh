# shellcheck shell=bash
# Builds, tests and measures the JVM binding. It is sourced by ./dev, in the project's root.

version=$(sed -n 's/^project(memweir VERSION \([0-9.]*\).*/\1/p' CMakeLists.txt)

# No run of Maven lasts long enough to repay the optimising compiler.
maven=(env "MAVEN_OPTS=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC ${MAVEN_OPTS-}"
  mvn --batch-mode --no-transfer-progress)
binding=(--file bindings/kotlin/pom.xml "-Drevision=$version")

# Kotlin's plugin compiles everything each time, but leaves the classes of deleted files behind.
clean_jvm() { rm -rf build/jvm; }

build_plain_library() {
  need_system compiler vulkan jdk maven
  build_library
}

run_jar() {
  build_plain_library
  clean_jvm
  "${maven[@]}" "${binding[@]}" --quiet -Dmaven.test.skip install
  step "Built build/jvm/memweir-$version.jar, and installed it as io.memweir:memweir:$version"
}

# It needs the library and the stand-in CUDA driver in build/plain, and memweir in .venv.
jvm_tests() {
  step "JVM tests"
  clean_jvm
  scripts/on_lavapipe.sh "${maven[@]}" "${binding[@]}" install

  step "The Kotlin and Java examples, outside the checkout"
  local model=$PWD/build/jvm/model.bin log=build/jvm/examples.log crc expected outside
  head -c 3000001 /dev/urandom >"$model"
  crc=$(python3 -c 'import sys, zlib; print("%08x" % zlib.crc32(sys.stdin.buffer.read()))' \
    <"$model")
  outside=$(mktemp -d)
  cp -r examples/jvm/pom.xml examples/jvm/src "$outside"
  "${maven[@]}" --file "$outside/pom.xml" --quiet "-Dmemweir.version=$version" "-Dmodel=$model" \
    compile exec:exec@kotlin exec:exec@java | tee "$log"
  rm -r "$outside"
  for expected in "Admitted 5 requests" "numOom=1, .*wrappedBytes=3000001" "CRC-32 $crc" \
    "requestedBytes=6000002"; do
    grep -q "$expected" "$log" || die "the examples did not print: $expected"
  done
}

# ktlint_all check|format
ktlint_all() { "${maven[@]}" "${binding[@]}" --quiet "ktlint:$1"; }

jvm_bench() {
  build_plain_library
  clean_jvm
  "${maven[@]}" "${binding[@]}" --quiet test-compile
  step "Measuring"
  "${maven[@]}" "${binding[@]}" --quiet exec:exec@bench
}
