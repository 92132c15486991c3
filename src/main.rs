use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let Err(error) = berth::cli::Cli::parse().execute() else { return ExitCode::SUCCESS };
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|e| e.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
