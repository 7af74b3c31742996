//! All of flowctl, and three plugins more.

mod max_length;
mod printer;
mod ticker;

fn main() -> std::process::ExitCode {
    let mut plugins = flowctl::builtin_plugins();
    plugins.source::<ticker::Ticker>();
    plugins.interceptor::<max_length::MaxLength>();
    plugins.sink::<printer::Settings>();
    flowctl::main(plugins)
}
