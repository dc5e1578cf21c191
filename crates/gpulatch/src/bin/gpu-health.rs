fn main() -> std::process::ExitCode {
    gpulatch::gpu_health()
}
