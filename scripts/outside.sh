#!/usr/bin/env bash
# Uses the last commit as a stranger would: runs the Cholesky program in a project of its own, first from the
# packaged crates and then from a git URL, and installs the command. Run it with the minimum Rust too.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CARGO_TARGET_DIR=$work/target

# Packaging crates that depend on each other before any is published needs cargo 1.90. PACKAGER can name one.
git clone --quiet "$repository" "$work/clone"
crates=(tidelock tidelock-gpu tidelock-ptx tidelock-interp tidelock-trace tidelock-sim tidelock-libcuda tidelock-cli)
(cd "$work/clone" && "${PACKAGER:-cargo}" package --quiet --no-verify "${crates[@]/#/--package=}")
mkdir "$work/crates"
for archive in "$CARGO_TARGET_DIR"/package/*.crate; do tar -xzf "$archive" -C "$work/crates"; done
unpacked() { echo "$work/crates/$1"-[0-9]*; }

cp -r "$(unpacked tidelock-gpu)/examples" "$work/project"
# The arguments are the source of tidelock's crates, and the rest of the manifest.
run_cholesky() {
  cat >"$work/project/Cargo.toml" <<TOML
package = { name = "outside", edition = "2024" }
bin = [{ name = "cholesky", path = "cholesky/main.rs" }]

[dependencies]
clap = { version = "4", features = ["derive"] }
fastrand = "2"
tidelock = $1
tidelock-gpu = $1
tidelock-sim = $1

${2:-}
TOML
  (cd "$work/project" && cargo run --quiet)
}

patches=$(echo "[patch.crates-io]"; for crate in "${crates[@]}"; do echo "$crate.path = \"$(unpacked "$crate")\""; done)
echo "== From the packages"
run_cholesky '"*"' "$(grep -Ev "^tidelock-(libcuda|cli)" <<<"$patches")"
grep -Ev "^tidelock-(gpu|cli)" <<<"$patches" >>"$(unpacked tidelock-cli)/Cargo.toml"
rm "$(unpacked tidelock-cli)/Cargo.lock"
cargo check --quiet --manifest-path "$(unpacked tidelock-cli)/Cargo.toml"

echo "== From a git URL"
run_cholesky "{ git = \"file://$repository\" }"
cargo install --quiet --debug --locked --git "file://$repository" --root "$work" tidelock-cli
"$work/bin/tidelock" check "$repository/sim/trace/tests/cases/default-stream-upload.ok.tide"
