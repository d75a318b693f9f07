//! The `zk-testserver` command.

fn main() -> std::process::ExitCode {
    zk_testserver::cli::main()
}
