//! The pipelines in the repository and in its manual are valid, also in an editor's eyes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use flowctl_testkit::{dedent, sandbox};
use serde_json::Value;

use crate::{edited, with_file};

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().expect("the checkout exists")
}

fn extension(path: &Path) -> &str {
    path.extension().and_then(|extension| extension.to_str()).unwrap_or_default()
}

fn pipeline_files() -> Vec<PathBuf> {
    let mut files = sandbox!().files(repository().join("pipelines"));
    files.retain(|file| ["yaml", "yml", "toml"].contains(&extension(file)));
    // The example crate's files are for its own binary, whose test runs them.
    files.retain(|file| !file.to_string_lossy().contains("/custom-plugin/plugin/"));
    assert!(!files.is_empty());
    files
}

/// What an editor would say of a file.
fn schema_errors(syntax: &str, text: &str) -> Vec<String> {
    let schema = sandbox!().flowctl(&["schema"]).json();
    let document: Value = if syntax == "toml" {
        toml::from_str(text).expect("valid TOML")
    } else {
        let mut yaml: serde_yaml::Value = serde_yaml::from_str(text).expect("valid YAML");
        yaml.apply_merge().expect("maps are merged");
        serde_json::to_value(yaml).expect("keys are scalars")
    };
    let validator = jsonschema::validator_for(&schema).expect("the schema is valid");
    let errors = validator.iter_errors(&document);
    errors.map(|error| format!("{}: {error}", error.instance_path())).collect()
}

#[test]
fn the_published_schema_takes_values_as_written_and_refuses_mistakes() {
    let as_written = [("true", "${ACK}"), ("json", "'${FORMAT}'"), ("north", "1.10")];
    assert_eq!(schema_errors("yaml", &edited(&as_written)), [""; 0]);
    for mistake in [("ack:", "akc:"), ("json", "jsno"), ("contains:", "has:"), ("directory", "dir")]
    {
        assert_eq!(schema_errors("yaml", &edited(&[mistake])).len(), 1, "{mistake:?}");
    }
}

#[test]
fn every_folder_of_pipelines_is_valid_with_no_variable_set() {
    let files = pipeline_files();
    for folder in files.iter().filter_map(|file| file.parent()).collect::<BTreeSet<_>>() {
        let finished = sandbox!().flowctl(&["validate", folder.to_str().unwrap()]).assert_success();
        assert_eq!(finished.stderr, "");
    }
}

#[test]
fn every_pipeline_points_editors_at_a_schema_that_accepts_it() {
    for file in pipeline_files() {
        let text = fs::read_to_string(&file).unwrap();
        let comment = match extension(&file) {
            "toml" => "#:schema ",
            _ => "# yaml-language-server: $schema=",
        };
        let target = text.lines().next().and_then(|line| line.strip_prefix(comment));
        let target = target.and_then(|target| file.with_file_name(target).canonicalize().ok());
        assert_eq!(target, Some(repository().join("schema/pipeline.schema.json")), "{file:?}");
        assert_eq!(schema_errors(extension(&file), &text), [""; 0], "{file:?}");
    }
}

/// The fenced blocks of a page that have all three sections, each with its syntax.
fn complete_pipelines(page: &str) -> impl Iterator<Item = (&str, String)> {
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    blocks.map(|(syntax, text)| (syntax, dedent(text))).filter(|(syntax, text)| {
        let has =
            |section| text.lines().any(|line| line.trim_start_matches('[').starts_with(section));
        ["yaml", "toml"].contains(syntax) && ["sources", "channels", "sinks"].into_iter().all(has)
    })
}

#[test]
fn every_complete_pipeline_in_the_manual_is_valid() {
    let mut pages = sandbox!().files(repository().join("docs"));
    pages.extend(fs::read_dir(repository()).unwrap().map(|entry| entry.unwrap().path()));
    let mut checked = 0;
    for page in pages.iter().filter(|page| extension(page) == "md") {
        for (syntax, text) in complete_pipelines(&fs::read_to_string(page).unwrap()) {
            let sandbox = with_file(&format!("manual.{syntax}"), &text);
            let words = text.split([' ', '\n', ',', '}', '\'', '"']);
            for script in words.filter(|word| word.ends_with(".luau") || word.ends_with(".lua")) {
                sandbox.write(format!("pipelines/{script}"), "function process(event) end");
            }
            let finished = sandbox.flowctl(&["validate"]);
            assert!(finished.status.success(), "in {}: {finished}", page.display());
            assert_eq!(schema_errors(syntax, &text), [""; 0], "in {}", page.display());
            checked += 1;
        }
    }
    assert!(checked > 0);
}
