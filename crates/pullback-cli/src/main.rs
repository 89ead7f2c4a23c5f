//! The `pullback` command.

fn main() -> std::process::ExitCode {
    pullback_cli::main(std::env::args_os().skip(1)).into()
}
