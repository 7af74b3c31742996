//! Takes one part of a file through substitution, its schema, its type and its `build`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use flowctl_plugin::{BuildContext, Claim, KeyPath, SettingError};
use serde_json::{Value, json};
use xxhash_rust::xxh3::Xxh3;

use crate::document::{Aim, Content, Node};
use crate::reference::{Failure, REFERENCE_FORMS, Scope};
use crate::report::{Finding, Report, child};
use crate::resolve::{Resolved, resolve};
use crate::schema::{Form, Kind, Shape};
use crate::{Diagnostic, Environment, PipelineFile, Settings, Severity, names, secrets};

/// A `build` stops at its first mistake, so it is run again for each further one.
const MAX_BUILDS: usize = 32;

/// The places, within a part, of values that are wrong or unknown.
#[derive(Default)]
pub struct Doubts(BTreeSet<KeyPath>);

impl Doubts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether there is doubt about `key` or a map or list that holds it.
    pub fn cover(&self, key: &[String]) -> bool {
        (0..=key.len()).any(|length| self.0.contains(&key[..length]))
    }

    /// Whether there is doubt about `key`, or anything above or below it.
    pub fn touch(&self, key: &[String]) -> bool {
        let next = self.0.range(key.to_vec()..).next();
        self.cover(key) || next.is_some_and(|doubt| doubt.starts_with(key))
    }
}

/// A part of the file, as far as it could be read.
pub struct Part<Built> {
    pub key: KeyPath,
    /// The part's `type`, if it has a known one.
    pub kind: &'static str,
    /// Where there are doubts, this was built from stand-ins.
    pub built: Option<Built>,
    pub settings: Settings,
    pub doubts: Doubts,
}

impl<Built> Part<Built> {
    pub fn unreadable(key: &[String]) -> Self {
        let settings = Settings { shown: Value::Null, fingerprint: 0 };
        let doubts = Doubts([KeyPath::new()].into());
        Self { key: key.to_vec(), kind: "", built: None, settings, doubts }
    }

    /// What was built from the file's own values.
    pub fn sound(&self) -> Option<&Built> {
        self.built.as_ref().filter(|_| self.doubts.is_empty())
    }
}

pub struct Reader<'a> {
    file: &'a PipelineFile,
    folder: &'a Path,
    /// How grave a reference without a value is.
    unresolved: Severity,
    pub scope: Scope<'a>,
    pub report: Report<'a>,
    pub claims: Vec<(KeyPath, Claim)>,
    pub includes: BTreeMap<PathBuf, Vec<u8>>,
    /// Watched like includes, and never stored.
    pub secret_files: BTreeSet<PathBuf>,
}

impl<'a> Reader<'a> {
    pub fn new(
        file: &'a PipelineFile,
        root: &'a Node,
        environment: &'a Environment,
        unresolved: Severity,
    ) -> Self {
        let folder = file.path.parent().unwrap_or(Path::new("/"));
        Self {
            file,
            folder,
            unresolved,
            scope: Scope::new(environment, folder),
            report: Report::new(file, root),
            claims: Vec::new(),
            includes: BTreeMap::new(),
            secret_files: BTreeSet::new(),
        }
    }

    /// Reads a component whose `type` picks its form. The keys in `wiring` are left for others.
    pub fn component<Built>(
        &mut self,
        kind: &Kind<Built>,
        node: &Node,
        key: &[String],
        wiring: &[&str],
    ) -> Part<Built> {
        let Some((name, form)) = self.form_of(kind, node, key) else {
            return Part::unreadable(key);
        };
        let beside = [&["type"], wiring].concat();
        self.read(form, &node.select(|key| !beside.contains(&key)), key, &beside).typed(name)
    }

    fn form_of<'k, Built>(
        &mut self,
        kind: &'k Kind<Built>,
        node: &Node,
        key: &[String],
    ) -> Option<(&'static str, &'k Form<Built>)> {
        let (noun, types) = (kind.noun, kind.forms.keys().copied());
        let type_key = child(key, "type");
        let name = match (&node.content, node.get("type")) {
            (Content::Scalar { .. } | Content::List(_), _) => {
                let message = format!("expected the {noun}'s settings");
                self.report.add(Finding::at_value(key, message).help("write a map: `{type: ...}`"));
                return None;
            }
            (_, Some(written)) => {
                let text = json!({"type": "string"});
                let resolved = resolve(written, &Shape::root(&text), &mut self.scope);
                if !self.report_failures(&type_key, resolved.failures).is_empty() {
                    return None;
                }
                resolved.value.as_str().map(String::from)
            }
            (_, None) => {
                let misspelt = names::closest("type", node.keys());
                if let Some(misspelt) = misspelt {
                    let message = format!("unknown key `{misspelt}`");
                    let finding = Finding::at_key(&child(key, misspelt), message);
                    self.report.add(finding.help("did you mean `type`?"));
                    return None;
                }
                kind.default_type.map(String::from)
            }
        };
        let found = kind
            .forms
            .iter()
            .find(|(known, _)| name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(known)));
        if found.is_none() {
            let written = self.report.written(&type_key);
            let message = match name {
                Some(_) => format!("unknown {noun} type `{written}`"),
                None => format!("the {noun} has no `type`"),
            };
            let help = names::suggest(&written, &format!("{noun} types"), types);
            self.report.add(Finding::at_value(&type_key, message).help(help));
        }
        found.map(|(&name, form)| (name, form))
    }

    /// Reads `node`, which is at `key`. `beside` are keys that were taken out of it.
    pub fn read<Built>(
        &mut self,
        form: &Form<Built>,
        node: &Node,
        key: &[String],
        beside: &[&str],
    ) -> Part<Built> {
        let shape = form.shape();
        let Resolved { mut value, shown, failures, secret_values, literal_secrets } =
            resolve(node, &shape, &mut self.scope);
        // The top level holds only example events, whose passwords a test's diff must show.
        if !key.is_empty() {
            literal_secrets.iter().for_each(|(text, shown)| self.scope.secrets.add(text, shown));
        }
        let mut doubts = self.report_failures(key, failures);
        doubts.0.iter().for_each(|unknown| repair(&mut value, &shape, unknown));

        let mut violations = form.violations(&value, node, beside);
        violations.retain(|violation| !doubts.cover(&violation.finding.key));
        for violation in violations {
            let wrong = violation.finding.key.clone();
            self.report.add(Finding { key: [key, &wrong].concat(), ..violation.finding });
            if violation.is_unknown_key {
                put(&mut value, &wrong, None);
            } else {
                repair(&mut value, &shape, &wrong);
            }
            if let Some(meant) = violation.meant {
                if meant.len() > 1 || !beside.contains(&meant[0].as_str()) {
                    repair(&mut value, &shape, &meant);
                }
                doubts.0.insert(meant);
            }
            doubts.0.insert(wrong);
        }

        let mut hasher = Xxh3::new();
        hasher.update(format!("{}\0{value}", self.folder.display()).as_bytes());
        let mut built = None;
        for _ in 0..MAX_BUILDS {
            let mut context = BuildContext::new(self.folder);
            context.copies.clone_from(&self.file.includes);
            let outcome = (form.entry.build)(value.clone(), &mut context);
            for (path, content) in context.files {
                hasher.update(&content);
                self.includes.insert(path, content);
            }
            for (path, content) in context.secret_files {
                hasher.update(&content);
                self.secret_files.insert(path);
            }
            match outcome {
                Ok(outcome) => {
                    let sure = context.claims.into_iter().filter(|(at, _)| !doubts.touch(at));
                    self.claims.extend(sure.map(|(at, claim)| ([key, &at].concat(), claim)));
                    built = Some(outcome);
                    break;
                }
                Err(error) if doubts.touch(&error.key) => break,
                Err(error) => {
                    self.report_setting(key, &error, &secret_values);
                    repair(&mut value, &shape, &error.key);
                    doubts.0.insert(error.key);
                }
            }
        }
        let settings = Settings { shown, fingerprint: hasher.digest128() };
        Part { key: key.to_vec(), kind: "", built, settings, doubts }
    }

    fn report_setting(
        &mut self,
        key: &[String],
        error: &SettingError,
        secret: &[(KeyPath, String)],
    ) {
        let related = |at: &KeyPath| at.starts_with(&error.key) || error.key.starts_with(at);
        let redact = |text: &str| {
            let values = secret.iter().filter(|(at, _)| related(at));
            values.fold(self.scope.secrets.redact(text), |text, (_, value)| {
                secrets::hide_fragments(&text, value)
            })
        };
        let finding = Finding::at_value(&[key, &error.key].concat(), redact(&error.message));
        self.report.add(Finding { help: error.help.as_deref().map(redact), ..finding });
    }

    fn report_failures(&mut self, key: &[String], failures: Vec<(KeyPath, Failure)>) -> Doubts {
        let mut doubts = Doubts::default();
        for (at, failure) in failures {
            let place = [key, &at].concat();
            match failure {
                Failure::Malformed(message) => {
                    self.report.add(Finding::at_value(&place, message).help(REFERENCE_FORMS));
                }
                Failure::Unresolved(causes) => causes.into_iter().for_each(|cause| {
                    let help = match self.unresolved {
                        Severity::Error => "provide it, or give a default: `${NAME:-default}`",
                        Severity::Warning => "checks that need it were skipped; `run` needs it",
                    };
                    let diagnostic = Diagnostic::new(self.report.place(&place, Aim::Value), cause);
                    self.report
                        .push(Diagnostic { severity: self.unresolved, ..diagnostic.help(help) });
                }),
            }
            doubts.0.insert(at);
        }
        doubts
    }
}

impl<Built> Part<Built> {
    /// Adds the `type`, which the form's own settings leave out.
    pub fn typed(mut self, kind: &'static str) -> Self {
        if let Value::Object(shown) = &mut self.settings.shown {
            shown.shift_insert(0, "type".into(), kind.into());
        }
        self.settings.fingerprint ^= xxhash_rust::xxh3::xxh3_128(kind.as_bytes());
        Self { kind, ..self }
    }
}

/// Replaces the value at `key` by one that should pass.
fn repair(settings: &mut Value, shape: &Shape, key: &[String]) {
    let Some((name, parent)) = key.split_last() else { return };
    let (parent, own) = (shape.at(parent), shape.at(key));
    let is_optional = parent.keys().any(|named| named == name) && !parent.requires(name);
    // Leaving a setting out is safer than making up text whose rules are unknown.
    put(settings, key, own.example().or_else(|| (!is_optional).then(|| own.stand_in())));
}

/// Sets or removes the value at `key`, if its parent exists.
fn put(settings: &mut Value, key: &[String], value: Option<Value>) {
    let Some((name, parent)) = key.split_last() else { return };
    let parent = parent.iter().try_fold(settings, |value, part| match value {
        Value::Array(items) => items.get_mut(part.parse::<usize>().ok()?),
        other => other.get_mut(part),
    });
    match (parent, value) {
        (Some(Value::Object(entries)), Some(value)) => drop(entries.insert(name.clone(), value)),
        (Some(Value::Object(entries)), None) => drop(entries.swap_remove(name)),
        (Some(Value::Array(items)), Some(value)) => {
            if let Some(item) = name.parse().ok().and_then(|index: usize| items.get_mut(index)) {
                *item = value;
            }
        }
        _ => {}
    }
}
