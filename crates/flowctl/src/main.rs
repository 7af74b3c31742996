fn main() -> std::process::ExitCode {
    flowctl::main(flowctl::builtin_plugins())
}
