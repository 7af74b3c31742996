//! `flowctl import`

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Subcommand;
use flowctl_codec::Printable;
use flowctl_config::{Severity, is_pipeline_file};
use flowctl_flume_import::{Import, MAX_FILE_BYTES, Note, Pipeline, Topic};
use flowctl_plugin::{Error, Registry};

use super::validate::{check_all, count, print_diagnostics};
use super::{Outcome, exit_status};
use crate::cli::Global;
use crate::style::{BAD, GOOD, HEADING, WARN};

#[derive(Subcommand)]
pub enum ImportCommand {
    /// Writes a pipeline file for each agent in a Flume properties file, and reports on it
    Flume {
        /// The properties file
        file: PathBuf,
        /// The folder for <agent>.yaml. No file is ever overwritten
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// The one agent to import. If the file has only one, any name for its pipeline
        #[arg(long)]
        name: Option<String>,
    },
}

impl ImportCommand {
    pub fn execute(self, global: &Global, registry: Arc<Registry>) -> Outcome {
        let Self::Flume { file, out, name } = self;
        let import = read(&file, name.as_deref()).map_err(about(&file))?;
        write(&import.pipelines, &out)?;

        // A converter does not know every limit of every setting, but the compiler does.
        let whole = import.pipelines.iter().filter(|pipeline| pipeline.gaps() == 0);
        let whole: Vec<_> = whole.map(|pipeline| path_of(pipeline, &out)).collect();
        let mut errors = check_all(&whole, global, registry, |_, _| {});
        errors.retain(|it| it.severity == Severity::Error);
        let gaps = import.pipelines.iter().map(Pipeline::gaps).sum::<usize>() + errors.len();

        let printed = print(&import, &out, gaps).and_then(|()| print_diagnostics(&errors));
        // The verdict stands even if nobody is left to read the reasons.
        if gaps == 0 {
            printed?;
        }
        Ok(exit_status(gaps == 0))
    }
}

fn about<E: Into<Error>>(path: &Path) -> impl Fn(E) -> Error {
    move |error| format!("{}: {}", path.display(), error.into()).into()
}

fn read(file: &Path, name: Option<&str>) -> Result<Import, Error> {
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(flowctl_flume_import::import(&bytes, name)?)
}

fn path_of(pipeline: &Pipeline, folder: &Path) -> PathBuf {
    folder.join(format!("{}.yaml", pipeline.name))
}

/// Writes nothing if the folder has a pipeline with one of the names, under any ending.
fn write(pipelines: &[Pipeline], folder: &Path) -> Result<(), Error> {
    fs::create_dir_all(folder).map_err(about(folder))?;
    for entry in folder.read_dir().map_err(about(folder))? {
        let path = entry.map_err(about(folder))?.path();
        let is_named = |it: &Pipeline| path.file_stem() == Some(it.name.as_ref());
        if is_pipeline_file(&path) && pipelines.iter().any(is_named) {
            let cure = "move it, or choose another `--out` or `--name`";
            return Err(format!("{} exists, so nothing was written; {cure}", path.display()).into());
        }
    }
    pipelines.iter().try_for_each(|pipeline| {
        let path = path_of(pipeline, folder);
        let file = File::create_new(&path);
        file.and_then(|mut file| file.write_all(pipeline.yaml.as_bytes())).map_err(about(&path))
    })
}

fn print(import: &Import, folder: &Path, gaps: usize) -> io::Result<()> {
    let mut out = anstream::stdout().lock();
    for pipeline in &import.pipelines {
        let title = format!("Agent {}: {}", pipeline.agent, path_of(pipeline, folder).display());
        print_notes(&mut out, &title, &pipeline.notes)?;
    }
    if !import.notes.is_empty() {
        print_notes(&mut out, "The rest of the file", &import.notes)?;
    }
    let written = count(import.pipelines.len(), "pipeline");
    match gaps {
        0 => writeln!(out, "{GOOD}ok{GOOD:#}: wrote {written}"),
        _ => writeln!(
            out,
            "{BAD}failed{BAD:#}: wrote {written}, with {} to fill",
            count(gaps, "gap")
        ),
    }
}

fn print_notes(out: &mut impl Write, title: &str, notes: &[Note]) -> io::Result<()> {
    writeln!(out, "{HEADING}{}{HEADING:#}", Printable(title.as_bytes()))?;
    let mut notes: Vec<_> = notes.iter().collect();
    notes.sort_by_key(|note| note.topic);
    for section in notes.chunk_by(|a, b| a.topic == b.topic) {
        let style = match section[0].topic {
            Topic::Gap => BAD,
            Topic::Loses | Topic::Variable => WARN,
            _ => HEADING,
        };
        writeln!(out, "  {style}{}{style:#}", section[0].topic.heading())?;
        for Note { subject, text, .. } in section {
            writeln!(out, "    {}", Printable(format!("{subject}: {text}").as_bytes()))?;
        }
    }
    writeln!(out)
}
