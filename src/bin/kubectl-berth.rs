//! With this on the PATH, `kubectl berth` is `berth`.

fn main() -> std::process::ExitCode {
    berth::cli::main()
}
