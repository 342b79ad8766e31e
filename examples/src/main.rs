//! The `zonekv` command.

fn main() -> std::process::ExitCode {
    zonekv::main()
}
