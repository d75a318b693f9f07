//! The chaos run; see `docs/guarantees.md`.

fn main() -> std::process::ExitCode {
    fault_tests::chaos::main()
}
