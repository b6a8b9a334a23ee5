fn main() -> std::process::ExitCode {
    plegwatch::cli::main()
}
