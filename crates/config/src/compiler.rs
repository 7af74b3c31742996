//! From a file's text to a pipeline.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use flowctl_plugin::{Redactor, Registry};
use serde_json::{Value, json};
use xxhash_rust::xxh3::Xxh3;

use crate::claims::{Stake, Subject};
use crate::document::{self, Aim, Content, Document};
use crate::draft::{Draft, Drafter, Section, Wired};
use crate::reader::Reader;
use crate::report::{Finding, child};
use crate::schema::Grammar;
use crate::*;

pub struct Compiler {
    grammar: Grammar,
}

pub struct Compilation {
    pub result: Result<Pipeline, Vec<Diagnostic>>,
    /// Includes and `${file:}` secrets, whether or not they could be read.
    pub watched: Vec<PathBuf>,
}

/// What can be known of a file without the values of all its references.
pub struct Checked {
    /// The mistakes, and a warning for each reference that has no value.
    pub diagnostics: Vec<Diagnostic>,
    pub footprint: Footprint,
    /// By source. `None` where a mistake or a reference without a value is in the way.
    pub routings: BTreeMap<String, Option<Routing>>,
    /// `None` for a test that has a mistake or a reference without a value.
    pub tests: Vec<(Place, Option<TestCase>)>,
    pub redactor: Redactor,
}

/// A file that parsed, with all of its checks done.
struct Analysis {
    checked: Checked,
    draft: Draft,
    consumers: BTreeMap<String, String>,
    includes: BTreeMap<PathBuf, Vec<u8>>,
    watched: Vec<PathBuf>,
}

impl Compiler {
    pub fn new(registry: Arc<Registry>) -> Self {
        Self { grammar: Grammar::new(&registry) }
    }

    /// The JSON Schema of a pipeline file.
    pub fn schema(&self) -> Value {
        self.grammar.publish()
    }

    /// Compiles for running: an unresolved reference is an error.
    pub fn compile(&self, file: &PipelineFile, environment: &Environment) -> Compilation {
        let mut analysis = match self.analyse(file, environment, Severity::Error) {
            Ok(analysis) => analysis,
            Err(mistakes) => return Compilation { result: Err(mistakes), watched: Vec::new() },
        };
        let watched = std::mem::take(&mut analysis.watched);
        let mistakes = std::mem::take(&mut analysis.checked.diagnostics);
        let result = analysis.assemble(file).filter(|_| mistakes.is_empty()).ok_or(mistakes);
        Compilation { result, watched }
    }

    /// Runs the same checks as [`Self::compile`], but skips those that need an unresolved reference.
    pub fn check(&self, file: &PipelineFile, environment: &Environment) -> Checked {
        match self.analyse(file, environment, Severity::Warning) {
            Ok(analysis) => analysis.checked,
            Err(diagnostics) => Checked {
                diagnostics,
                footprint: own_name(file),
                routings: BTreeMap::new(),
                tests: Vec::new(),
                redactor: Arc::new(str::to_owned),
            },
        }
    }

    fn analyse(
        &self,
        file: &PipelineFile,
        environment: &Environment,
        unresolved: Severity,
    ) -> Result<Analysis, Vec<Diagnostic>> {
        let Document { root, mistakes } = document::parse(file)?;
        if root.keys().next().is_none() {
            let message = match root.content {
                Content::Nothing | Content::Map(_) => "the file is empty",
                _ => "the file does not hold a map of settings",
            };
            return Err(vec![Diagnostic::in_file(&file.path, message).help(
                "a pipeline has `sources`, `channels` and `sinks`; to remove one, delete its file",
            )]);
        }
        let mut reader = Reader::new(file, &root, environment, unresolved);
        mistakes.into_iter().for_each(|mistake| reader.report.push(mistake));
        let draft = Drafter { grammar: &self.grammar, reader: &mut reader }.draft(&root);
        let consumers = graph::check(&draft, &mut reader.report);
        let footprint = footprint(file, &draft, &mut reader);

        let Reader { scope, report, includes, secret_files, .. } = reader;
        let top_level = &draft.top_level;
        let cases = top_level.built.iter().flat_map(|top| top.tests.iter().enumerate());
        let tests = cases.map(|(index, case)| {
            let key = ["tests".into(), index.to_string()];
            (report.place(&key, Aim::Key), (!top_level.doubts.touch(&key)).then(|| case.clone()))
        });
        let routings = draft.sources.named.iter().map(|(name, it)| (name.clone(), it.routing()));
        let watched = scope.files().chain(includes.keys()).chain(&secret_files).cloned().collect();
        let checked = Checked {
            tests: tests.collect(),
            diagnostics: report.finish(),
            footprint,
            routings: routings.collect(),
            redactor: scope.secrets.into_redactor(),
        };
        Ok(Analysis { checked, draft, consumers, includes, watched })
    }
}

fn own_name(file: &PipelineFile) -> Footprint {
    let stake =
        Stake { subject: Subject::State(file.name.clone()), place: Place::file(&file.path) };
    Footprint { pipeline: file.name.clone(), stakes: vec![stake] }
}

/// Gathers what the pipeline claims, and reports what it claims twice.
fn footprint(file: &PipelineFile, draft: &Draft, reader: &mut Reader) -> Footprint {
    let Reader { report, claims, .. } = reader;
    let mut claimed: Vec<_> = claims.drain(..).map(|(key, claim)| (key, claim.into())).collect();
    let key = child(&[], "renamed_from");
    let top_level = draft.top_level.built.as_ref().filter(|_| !draft.top_level.doubts.touch(&key));
    match top_level.and_then(|top_level| top_level.renamed_from.clone()) {
        Some(former) if former == file.name => {
            report.add(Finding::at_value(&key, "the pipeline still has this name"));
        }
        Some(former) if !names::is_valid(&former) => {
            let finding = Finding::at_value(&key, "this cannot be the name of a pipeline");
            report.add(finding.help(names::NAME_RULE));
        }
        Some(former) => claimed.push((key, Subject::State(former))),
        None => {}
    }
    let mut footprint = own_name(file);
    let stake =
        |(key, subject): (Vec<_>, _)| Stake { subject, place: report.place(&key, Aim::Value) };
    footprint.stakes.extend(claimed.into_iter().map(stake));
    footprint.stakes.sort_by_key(|stake| stake.place.position);
    footprint.inner_conflicts().for_each(|conflict| report.push(conflict));
    footprint
}

fn finish<T, Spec>(
    section: Section<T>,
    mut finish: impl FnMut(&str, T) -> Option<Spec>,
) -> Option<BTreeMap<String, Spec>> {
    let named = section.named.into_iter();
    named.map(|(name, draft)| finish(&name, draft).map(|spec| (name, spec))).collect()
}

impl Analysis {
    fn assemble(self, file: &PipelineFile) -> Option<Pipeline> {
        let Self { mut checked, draft, mut consumers, includes, .. } = self;
        let version = version(&draft, &includes);
        Some(Pipeline {
            file: PipelineFile { includes, ..file.clone() },
            version,
            renamed_from: draft.top_level.built?.renamed_from,
            sources: finish(draft.sources, |name, draft| {
                let Routing { interceptors, selector } = checked.routings.remove(name)??;
                let Wired { own, wiring } = draft.source;
                Some(SourceSpec {
                    kind: own.kind,
                    renamed_from: wiring.built?.renamed_from,
                    settings: own.settings,
                    input: own.built?,
                    interceptors,
                    selector,
                })
            })?,
            channels: finish(draft.channels, |name, Wired { own, wiring }| {
                let spec::Channel { kind, max_bytes, directory } = own.built?;
                Some(ChannelSpec {
                    kind,
                    renamed_from: wiring.built?.renamed_from,
                    settings: own.settings,
                    max_bytes,
                    directory,
                    consumer: consumers.remove(name)?,
                })
            })?,
            sinks: finish(draft.sinks, |_, Wired { own, .. }| {
                Some(SinkSpec { kind: own.kind, settings: own.settings, output: own.built? })
            })?,
            groups: finish(draft.groups, |_, Wired { own, .. }| {
                let spec::Group { policy, members, timeout } = own.built?;
                Some(GroupSpec { settings: own.settings, policy, members, timeout })
            })?,
            dead_letters: DeadLettersSpec {
                settings: draft.dead_letters.settings,
                max_bytes: draft.dead_letters.built?,
            },
            redactor: checked.redactor,
            footprint: checked.footprint,
        })
    }
}

fn version(draft: &Draft, includes: &BTreeMap<PathBuf, Vec<u8>>) -> String {
    fn shown<T>(section: &Section<T>, show: impl Fn(&T) -> Value) -> Value {
        section.named.iter().map(|(name, draft)| (name, show(draft))).collect()
    }
    let settings = json!([
        shown(&draft.sources, |it| {
            let steps: Vec<_> = it.interceptors.iter().map(|part| &part.settings.shown).collect();
            json!([it.source.own.settings.shown, steps, it.selector.settings.shown])
        }),
        shown(&draft.channels, |it| it.own.settings.shown.clone()),
        shown(&draft.sinks, |it| json!([it.own.settings.shown, it.wiring.settings.shown])),
        shown(&draft.groups, |it| json!([it.own.settings.shown, it.wiring.settings.shown])),
        draft.dead_letters.settings.shown,
    ]);
    let mut hasher = Xxh3::new();
    hasher.update(settings.to_string().as_bytes());
    includes.values().for_each(|content| hasher.update(content));
    format!("{:012x}", hasher.digest() >> 16)
}
