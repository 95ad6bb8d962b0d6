fn main() -> std::process::ExitCode {
    cnn_tui::cli::main()
}
