#!/usr/bin/env bash
# Builds target/bundle/tidelock-gpu.tar.gz: the GPU tests, probe, examples and benchmark as stripped programs.
# On a CUDA machine, which needs no Rust: tar xzf tidelock-gpu.tar.gz && tidelock-gpu/run
set -euo pipefail
cd "$(dirname "$0")/.."

target=${CARGO_TARGET_DIR:-target}
out=$target/bundle/tidelock-gpu
rm -rf "$out"
mkdir -p "$out"

# Cargo's messages are the only record of which hashed file is the current one.
cargo build --release --locked --message-format=json-render-diagnostics -p tidelock-gpu -p tidelock-tests \
    -p tidelock-generate --examples --bin probe --test conformance --test backends --test tiny_model --bench overhead |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' |
    while read -r program; do
        name=$(basename "$program")
        strip -o "$out/${name%-*}" "$program"
    done
for library in libtidelock_libcuda.so libtidelock_nullcuda.so; do
    strip -o "$out/$library" "$target/release/deps/$library"
done

cat > "$out/run" <<'END'
#!/bin/sh
# Runs everything on the first GPU, and fails if anything does. Without a GPU it fails.
# The OpenCL tests use the first OpenCL device, and are skipped if there is none.
cd "$(dirname "$0")" || exit 1
# Streams that share one of the GPU's hardware queues would wait for each other's stalls.
export TIDELOCK_REQUIRE=gpu CUDA_DEVICE_MAX_CONNECTIONS=32
status=0
for command in "probe" "conformance gpu::" "backends gpu::" "conformance opencl:: --skip sim_opencl::" \
    "backends opencl::" "cholesky --backend cuda --size 2048" \
    "pipeline --backend cuda" "decode --backend cuda" "tiny_model gpu::" "overhead"; do
    echo "== $command"
    ./$command || status=1
done
exit $status
END
chmod +x "$out/run"

tar czf "$out.tar.gz" -C "$target/bundle" tidelock-gpu
megabytes=$(du -sm "$out.tar.gz" | cut -f1)
if [ "$megabytes" -ge 50 ]; then
    echo "the bundle takes $megabytes MB, and must stay under 50" >&2
    exit 1
fi
echo "$out.tar.gz ($megabytes MB)"
