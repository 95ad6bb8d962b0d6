#!/usr/bin/env bash
# Runs everything that needs a GPU, in under ten minutes once built. docs/gpu.md describes the parts.
#
#   benches/gpu.sh                   build, then run
#   benches/gpu.sh --build FOLDER    only build, leaving the two programs in FOLDER
#   benches/gpu.sh --prebuilt FOLDER only run, which needs neither Rust nor nvcc
#
# It uses the first GPU in CUDA_VISIBLE_DEVICES, which should be otherwise idle. PYTHON names a Python with PyTorch.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
failed=()

# Builds with the given Cargo command, and prints the path of the program that it made.
program() {
    "$root/scripts/with-cuda" cargo "$@" --manifest-path "$root/Cargo.toml" --target-dir "$root/target/cuda" \
        --release --locked --features cuda --message-format json-render-diagnostics |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

build() {
    mkdir -p "$folder"
    cp "$(program build --bin cnn-tui)" "$folder/cnn-tui"
    cp "$(program test --lib --no-run)" "$folder/tests"
}

# part NAME SECONDS COMMAND...: a failure is noted, and the later parts still run.
part() {
    printf '\n== %s\n' "$1"
    timeout --kill-after 5 "${@:2}" || failed+=("$1")
}

case "$#:${1:-}" in
0:) folder=$root/target/gpu ;;
2:--build | 2:--prebuilt) folder=$2 ;;
*) sed -n '2,8s/^# \{0,1\}//p' "$0" >&2 && exit 2 ;;
esac
[[ ${1:-} == --prebuilt ]] || build
[[ ${1:-} != --build ]] || exit 0
folder=$(cd "$folder" && pwd)
export CNN_TUI=$folder/cnn-tui CNN_TUI_TEST_CARD=0

# With no usable GPU, stop here with the program's own message.
timeout 45 "$CNN_TUI" train lenet5 --device cuda --steps 1 >/dev/null

part "Kernels against their twins and the CPU" 100 "$folder/tests" engine::tests
part "Presets against the CPU" 100 "$python" "$root/benches/gpu_losses.py"
part "Memory goes back" 30 "$folder/tests" --ignored a_run_gives_its_memory_back
if command -v compute-sanitizer >/dev/null; then
    for tool in memcheck racecheck; do
        part "compute-sanitizer $tool" 55 compute-sanitizer --tool "$tool" --error-exitcode 1 \
            "$folder/tests" every_kernel_trains_as_the_cpu_does
    done
else
    printf '\n== compute-sanitizer is not on the PATH, so its checks were left out\n'
fi
beside=("$python" "$root/benches/side_by_side.py" --device cuda --threads 2 --seconds 0.3)
part "Small networks beside PyTorch" 80 "${beside[@]}"
part "Full-size networks beside PyTorch" 130 "${beside[@]}" {resnet18,resnet50,mobilenet-v2,vgg16}" --full"

if ((${#failed[@]})); then
    printf '\nFailed: %s' "${failed[@]}" && echo
    exit 1
fi
printf '\nEvery part that ran passed.\n'
