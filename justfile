# Lists the recipes
default:
    @just --list

# Runs the pipelines in pipelines/, or whatever is given
run *args:
    cargo run --release -- run {{args}}

# Runs the tests that need nothing but Rust
test *args:
    cargo test --workspace {{args}}

# Runs the tests that need logrotate, nc, Java and Maven, or root
test-services *args:
    cargo test --workspace {{args}} -- --ignored

# Runs every test with its full count of kills, edits and seeds
test-full *args:
    FLOWCTL_TEST_FULL=1 cargo test --workspace {{args}} -- --include-ignored

# Checks formatting and lints
lint:
    cargo fmt --all --check
    cargo clippy --workspace --all-targets -- -D warnings

# Regenerates schema/pipeline.schema.json and docs/reference.md
schema:
    FLOWCTL_REGENERATE=1 cargo test --workspace --test schema

# Measures the release binary beside rsyslog and Flume
bench *args:
    cargo run --release -p flowctl-bench -- {{args}}
