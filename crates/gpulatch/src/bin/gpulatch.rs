fn main() -> std::process::ExitCode {
    gpulatch::gpulatch()
}
