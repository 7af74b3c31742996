//! `flowctl validate`

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Args, ValueEnum};
use flowctl_config::{
    Checked, Compiler, Diagnostic, Environment, Footprint, Listing, Place, Severity,
};
use flowctl_plugin::Registry;
use serde_json::{Value, json};

use super::Outcome;
use crate::cli::Global;

#[derive(Args)]
pub struct Validate {
    /// Pipeline files, or folders of them
    #[arg(default_value = "pipelines", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// How to print what is found
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Also try to reach each sink's server, if the files have no mistake. No event is sent
    #[arg(long)]
    connect: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// For people
    Text,
    /// One JSON object
    Json,
    /// Annotations for GitHub Actions
    Github,
}

impl Validate {
    pub fn execute(self, global: &Global, registry: Arc<Registry>) -> Outcome {
        let mut pipelines = Vec::new();
        let mut footprints = Vec::new();
        let mut found = check_all(&self.paths, global, registry.clone(), |name, checked| {
            pipelines.push(name);
            footprints.push(checked.footprint.clone());
        });
        found.extend(Footprint::conflicts(&footprints).into_iter().map(|it| it.diagnostic));
        if self.connect && found.iter().all(|it| it.severity != Severity::Error) {
            // A reference without a value is now in the way, and comes back as an error.
            found = super::connect::try_sinks(&self.paths, global, registry)?;
        }
        let (errors, unresolved): (Vec<_>, Vec<_>) =
            found.iter().partition(|it| it.severity == Severity::Error);

        let mut out = io::BufWriter::new(io::stdout().lock());
        let summary = summary(pipelines.len(), errors.len(), unresolved.len());
        let printed = match self.format {
            Format::Text => print_diagnostics(&found).and_then(|()| writeln!(out, "{summary}")),
            Format::Github => (found.iter().map(annotation).chain([summary]))
                .try_for_each(|line| writeln!(out, "{line}")),
            Format::Json => {
                let report = json!({
                    "valid": errors.is_empty(),
                    "pipelines": pipelines,
                    "errors": errors.iter().copied().map(to_json).collect::<Value>(),
                    "unresolved": unresolved.iter().copied().map(to_json).collect::<Value>(),
                });
                writeln!(out, "{report:#}")
            }
        };
        // The verdict stands even if nobody is left to read the reasons.
        if !errors.is_empty() {
            return Ok(ExitCode::FAILURE);
        }
        printed.and_then(|()| out.flush())?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Checks each file under `paths` by itself, hands it to `visit`, and returns the diagnostics.
pub fn check_all(
    paths: &[PathBuf],
    global: &Global,
    registry: Arc<Registry>,
    mut visit: impl FnMut(String, &Checked),
) -> Vec<Diagnostic> {
    let (environment, mut found) = match Environment::load(global.env_file.as_deref()) {
        Ok(environment) => (environment, Vec::new()),
        Err(mistakes) => (Environment::default(), mistakes),
    };
    // With a broken env file, which references have values is not known.
    let lists_unresolved = found.is_empty();
    let Listing { files, unreadable } = Listing::read(paths);
    if files.is_empty() && unreadable.is_empty() {
        found.extend(paths.iter().map(|path| nothing_in(path)));
    }
    found.extend(unreadable.into_iter().map(|(_, mistake)| mistake));
    let compiler = Compiler::new(registry);
    for (name, file) in files {
        match file {
            Ok(file) => {
                let checked = compiler.check(&file, &environment);
                visit(name, &checked);
                let is_listed =
                    |it: &Diagnostic| lists_unresolved || it.severity == Severity::Error;
                found.extend(checked.diagnostics.into_iter().filter(is_listed));
            }
            Err(mistake) => found.push(mistake),
        }
    }
    found
}

fn nothing_in(folder: &Path) -> Diagnostic {
    Diagnostic::in_file(folder, "the folder holds no pipeline file")
        .help("their names end in .yaml, .yml or .toml, and subfolders are not searched")
}

pub fn print_diagnostics<'a>(all: impl IntoIterator<Item = &'a Diagnostic>) -> io::Result<()> {
    let mut out = anstream::stderr().lock();
    let colour = out.current_choice() != anstream::ColorChoice::Never;
    all.into_iter().try_for_each(|diagnostic| writeln!(out, "{}\n", diagnostic.render(colour)))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn summary(pipelines: usize, errors: usize, unresolved: usize) -> String {
    let verdict = match errors {
        0 => format!("ok: {}", count(pipelines, "pipeline")),
        _ => format!("failed: {}", count(errors, "error")),
    };
    match unresolved {
        0 => verdict,
        _ => format!("{verdict}, {}", count(unresolved, "unresolved reference")),
    }
}

fn to_json(diagnostic: &Diagnostic) -> Value {
    let place = |place: &Place| {
        let (line, column) = place.position.unzip();
        json!({"file": place.path(), "line": line, "column": column, "key": place.key})
    };
    let mut object = place(&diagnostic.place);
    object["message"] = json!(diagnostic.message);
    object["help"] = json!(diagnostic.help);
    object["related"] = json!(diagnostic.related.as_deref().map(place));
    object
}

/// A workflow command. A diagnostic holds no line break of its own.
fn annotation(diagnostic: &Diagnostic) -> String {
    let escape = |text: &str| text.replace('%', "%25");
    let property = |text: &str| escape(text).replace(':', "%3A").replace(',', "%2C");
    let Diagnostic { severity, message, help, place, related } = diagnostic;
    let level = if *severity == Severity::Error { "error" } else { "warning" };
    let mut properties = vec![format!("file={}", property(&place.path()))];
    properties.extend(place.position.map(|(line, column)| format!("line={line},col={column}")));
    properties.extend(place.key.as_deref().map(|key| format!("title={}", property(key))));
    let mut lines = vec![escape(message)];
    lines.extend(related.iter().map(|related| escape(&format!("see also: {related}"))));
    lines.extend(help.iter().map(|help| escape(&format!("help: {help}"))));
    format!("::{level} {}::{}", properties.join(","), lines.join("%0A"))
}
