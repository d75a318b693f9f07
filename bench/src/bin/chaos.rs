//! The chaos run; see `docs/guarantees.md`.

fn main() -> std::process::ExitCode {
    proof::chaos::main()
}
