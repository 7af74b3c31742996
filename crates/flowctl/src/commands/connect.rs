//! `flowctl validate --connect`

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use flowctl_config::{Compiler, Diagnostic, Environment, Listing, Pipeline};
use flowctl_plugin::{Output, Registry, Reporter};
use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use crate::cli::Global;

const DEADLINE: Duration = Duration::from_secs(15);
const AT_ONCE: usize = 64;

/// Tries the destination of each sink in files that are known to be valid.
pub fn try_sinks(
    paths: &[PathBuf],
    global: &Global,
    registry: Arc<Registry>,
) -> io::Result<Vec<Diagnostic>> {
    let environment = match Environment::load(global.env_file.as_deref()) {
        Ok(environment) => environment,
        Err(mistakes) => return Ok(mistakes),
    };
    let compiler = Compiler::new(registry);
    let (mut pipelines, mut found) = (Vec::new(), Vec::new());
    for file in Listing::read(paths).files.into_values().flatten() {
        match compiler.compile(&file, &environment).result {
            Ok(pipeline) => pipelines.push(pipeline),
            Err(mistakes) => found.extend(mistakes),
        }
    }
    let checks =
        pipelines.iter().flat_map(|it| it.sinks.keys().map(move |name| try_sink(it, name)));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let failures: Vec<_> = runtime.block_on(stream::iter(checks).buffered(AT_ONCE).collect());
    // A name lookup that hangs cannot be cancelled.
    runtime.shutdown_background();
    found.extend(failures.into_iter().flatten());
    Ok(found)
}

async fn try_sink(pipeline: &Pipeline, name: &str) -> Option<Diagnostic> {
    let Output::Plain(make) = &pipeline.sinks[name].output else { return None };
    let reporter = Reporter::new("");
    reporter.identify(format!("{}/{name}", pipeline.file.name), pipeline.redactor.clone());
    let cause = match timeout(DEADLINE, make(reporter).check()).await {
        Ok(outcome) => outcome.err()?.to_string(),
        Err(_) => format!("the destination did not answer within {}s", DEADLINE.as_secs()),
    };
    Some(Diagnostic::at(pipeline, &["sinks", name], (pipeline.redactor)(&cause)))
}
