fn main() -> std::process::ExitCode {
    gpulatch::helper()
}
