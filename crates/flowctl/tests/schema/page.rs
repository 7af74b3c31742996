//! Writes the reference page from the schema.

use serde_json::Value;

const INTRODUCTION: &str = "\
# Settings reference

<!-- Generated from the doc comments of the settings structs: `just schema`. -->

Every key of a pipeline file. [Pipeline files](pipeline-files.md) explains the syntax, units and
references.
";

/// Each kind of component: its definition in the schema, and its heading.
const KINDS: [(&str, &str); 6] = [
    ("source", "Sources"),
    ("interceptor", "Interceptors"),
    ("selector", "Selectors"),
    ("channel", "Channels"),
    ("sink", "Sinks"),
    ("group", "Sink groups"),
];

pub fn render(schema: &Value) -> String {
    let page = Page { definitions: &schema["definitions"] };
    let mut contents = String::from("| Kind | Types |\n| --- | --- |\n");
    let mut body = format!("## Top level\n{}", page.table(schema));
    for (noun, heading) in KINDS {
        body += &format!("\n## {heading}\n\nEvery {noun} takes these keys:\n");
        body += &page.table(&page.definitions[noun]);
        let mut links = Vec::new();
        for (name, definition) in page.definitions.as_object().into_iter().flatten() {
            let Some(name) = name.strip_prefix(&format!("{noun}.")) else { continue };
            links.push(format!("[`{name}`](#{name}-{noun})"));
            let about = definition["description"].as_str();
            let about = about.unwrap_or_else(|| panic!("the {noun} `{name}` has no doc comment"));
            body += &format!("\n### `{name}` {noun}\n\n{about}\n{}", page.table(definition));
        }
        contents += &format!("| {heading} | {} |\n", links.join(", "));
    }
    format!("{INTRODUCTION}\n{contents}\n{body}")
}

struct Page<'a> {
    definitions: &'a Value,
}

impl<'a> Page<'a> {
    /// The schema and all that it refers to or offers, but for the form that allows a reference.
    fn spread(&self, schema: &'a Value) -> Vec<&'a Value> {
        let target = link(schema).filter(|name| *name != "reference");
        let branches = ["anyOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array());
        let inner =
            target.map(|name| &self.definitions[name]).into_iter().chain(branches.flatten());
        [schema].into_iter().chain(inner.flat_map(|inner| self.spread(inner))).collect()
    }

    fn table(&self, schema: &'a Value) -> String {
        let mut rows = String::new();
        self.add_rows(schema, "", &mut Vec::new(), &mut rows);
        match rows.is_empty() {
            true => rows,
            false => {
                format!("\n| Key | Value | Default | Meaning |\n| --- | --- | --- | --- |\n{rows}")
            }
        }
    }

    /// `shown` holds the maps whose keys are already in the table.
    fn add_rows(
        &self,
        schema: &'a Value,
        prefix: &str,
        shown: &mut Vec<&'a Value>,
        rows: &mut String,
    ) {
        for form in self.spread(schema) {
            if shown.iter().any(|seen| std::ptr::eq(*seen, form)) {
                continue;
            }
            shown.push(form);
            let properties = form["properties"].as_object().into_iter().flatten();
            for (name, setting) in properties.filter(|(_, setting)| setting.is_object()) {
                let key = format!("{prefix}{name}");
                let is_required = listed(&form["required"]).any(|required| required == name);
                let cells = [
                    format!("`{key}`"),
                    self.value(setting),
                    default(setting, is_required),
                    self.meaning(&key, setting),
                ];
                let cells = cells.map(|cell| cell.replace('|', "\\|").replace('\n', " "));
                *rows += &format!("| {} |\n", cells.join(" | "));
                if self.component(setting).is_none() {
                    self.add_rows(setting, &format!("{key}."), shown, rows);
                }
            }
        }
        // The keys of a list's items come last, unless they were given for a single one.
        for items in self.spread(schema).into_iter().filter_map(|form| form.get("items")) {
            if self.component(items).is_none() {
                self.add_rows(items, &format!("{}[].", prefix.trim_end_matches('.')), shown, rows);
            }
        }
    }

    /// A link to the section of the component that the schema stands for.
    fn component(&self, schema: &'a Value) -> Option<String> {
        let mut links = self.spread(schema).into_iter().filter_map(link);
        let (noun, heading) =
            links.find_map(|name| KINDS.into_iter().find(|kind| kind.0 == name))?;
        Some(format!("[{noun}](#{})", heading.to_lowercase().replace(' ', "-")))
    }

    fn value(&self, schema: &'a Value) -> String {
        if let Some(link) = self.component(schema) {
            return link;
        }
        let mut forms = Vec::new();
        for form in self.spread(schema) {
            let words = listed(&form["enum"]).chain(form["const"].as_str());
            let words: Vec<_> = words.map(|word| format!("`{word}`")).collect();
            let noun = match listed(&form["type"]).next().filter(|_| words.is_empty()) {
                Some("string") => match form["format"].as_str() {
                    Some("time-span") => "duration".to_owned(),
                    format => format.unwrap_or("text").replace('-', " "),
                },
                Some("array") => match self.value(&form["items"]).as_str() {
                    "text" => "list of text".to_owned(),
                    item => format!("list of {item}s"),
                },
                Some("object") if form["additionalProperties"].is_object() => {
                    format!("map to {}", self.value(&form["additionalProperties"]))
                }
                Some("object") => "map".to_owned(),
                None => words.join(", "),
                Some(other) => other.to_owned(),
            };
            forms.extend((!noun.is_empty()).then_some(noun));
        }
        forms.dedup();
        forms.join(", ")
    }

    fn meaning(&self, key: &str, setting: &'a Value) -> String {
        let own = setting["description"].as_str();
        let mut meaning = own.unwrap_or_else(|| panic!("`{key}` has no doc comment")).to_owned();
        for form in self.spread(setting) {
            let word = form["anyOf"][0]["const"].as_str().or(form["const"].as_str());
            if let (Some(word), Some(about)) = (word, form["description"].as_str()) {
                meaning += &format!("<br>`{word}`: {about}");
            }
        }
        meaning
    }
}

fn link(schema: &Value) -> Option<&str> {
    schema["$ref"].as_str()?.strip_prefix("#/definitions/")
}

/// The words of a keyword that holds one or a list.
fn listed(keyword: &Value) -> impl Iterator<Item = &str> {
    keyword.as_array().into_iter().flatten().chain([keyword]).filter_map(Value::as_str)
}

fn default(setting: &Value, is_required: bool) -> String {
    match &setting["default"] {
        _ if is_required => "required".to_owned(),
        Value::Null => String::new(),
        Value::String(text) if !text.is_empty() => format!("`{text}`"),
        other => format!("`{other}`"),
    }
}
