//! What the runner relies on in a compiled pipeline.

use std::path::Path;
use std::sync::Arc;

use flowctl_config::*;
use flowctl_plugin::event::Batch;
use flowctl_plugin::settings::ListenAddress;
use flowctl_plugin::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

struct Idle;

#[async_trait]
impl Source for Idle {
    async fn run(&self, _: SourceContext, _: &dyn Outlet) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Sink for Idle {
    async fn write(&mut self, _: &Batch) -> Result<Vec<Rejection>> {
        Ok(Vec::new())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Port {
    listen: ListenAddress,
}

impl Plugin for Port {
    const TYPE: &'static str = "port";
    type Built = Input;

    fn build(self, context: &mut BuildContext) -> Result<Input, SettingError> {
        context.claim("listen", Claim::Listen(flowctl_plugin::net::Transport::Tcp, self.listen.0));
        Ok(Input::reader(Idle))
    }
}

thread_local!(static BUILT: std::cell::RefCell<Value> = const { std::cell::RefCell::new(Value::Null) });

/// A sink that leaves the settings it was given in `BUILT`.
#[derive(Serialize, Deserialize, JsonSchema, Default)]
#[serde(default, deny_unknown_fields)]
struct Probe {
    text: String,
    count: u32,
    flag: bool,
    list: Vec<String>,
    map: std::collections::BTreeMap<String, String>,
    regex: String,
    password: String,
    include: Option<String>,
}

impl Plugin for Probe {
    const TYPE: &'static str = "probe";
    type Built = Output;

    fn build(self, context: &mut BuildContext) -> Result<Output, SettingError> {
        self.include.as_ref().map(|path| context.read_file("include", path)).transpose()?;
        BUILT.set(json!(self));
        Ok(Output::plain(|_| Idle))
    }
}

fn compiler() -> Compiler {
    let mut registry = Registry::default();
    registry.source::<Port>().sink::<Probe>();
    Compiler::new(Arc::new(registry))
}

fn file(path: impl AsRef<Path>, text: impl Into<String>) -> PipelineFile {
    let path = Path::new("/pipelines").join(path);
    let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    PipelineFile { name, path, text: text.into(), includes: Default::default() }
}

fn yaml(probe: &str) -> String {
    format!(
        "sources: {{in: {{type: port, listen: '127.0.0.1:1', channels: [queue]}}}}\n\
         channels: {{queue: }}\n\
         sinks: {{out: {{type: probe, channel: queue, {probe}}}}}\n"
    )
}

#[track_caller]
fn compile(file: &PipelineFile, variables: &[(&str, &str)]) -> Pipeline {
    let compilation = compiler().compile(file, &variables.iter().copied().collect());
    compilation.result.unwrap_or_else(|mistakes| panic!("{mistakes:#?}"))
}

#[track_caller]
fn built(probe: &str, variables: &[(&str, &str)]) -> Value {
    compile(&file("p.yaml", yaml(probe)), variables);
    BUILT.take()
}

#[test]
fn text_is_read_as_written() {
    let written =
        ["1.10", "007", "0x1F", "1e3", "+5", "TRUE", "no", ".inf", "12345678901234567890123"];
    let entries = written.map(|text| format!("{text}: {text}")).join(", ");
    let wanted: Value = written.into_iter().map(|text| (text, text)).collect();
    assert_eq!(built(&format!("map: {{{entries}}}"), &[])["map"], wanted);

    let toml = "sources.in = {type = 'port', listen = '127.0.0.1:1', channels = [1]}\n\
                channels.1 = {}\n\
                sinks.out = {type = 'probe', channel = 1, count = 0x1_0, list = [1.10, 1_0, 2027-01-02]}";
    compile(&file("p.toml", toml), &[]);
    let settings = BUILT.take();
    assert_eq!(settings["list"], json!(["1.10", "1_0", "2027-01-02"]));
    assert_eq!(settings["count"], 16);
}

#[test]
fn references_take_their_settings_type() {
    let variables = [("N", "5"), ("YES", "true"), ("LIST", "[a, 1.10, '${N}']"), ("EMPTY", "")];
    for (key, written, wanted) in [
        ("count", "${N}", json!(5)),
        ("count", "${UNSET:-7}", json!(7)),
        ("count", "12", json!(12)),
        ("flag", "${YES}", json!(true)),
        ("flag", "On", json!(true)),
        ("flag", "${UNSET:-no}", json!(false)),
        ("list", "${LIST}", json!(["a", "1.10", "${N}"])),
        ("list", "${N}", json!(["5"])),
        ("text", "${N}", json!("5")),
        ("text", "${LIST}", json!("[a, 1.10, '${N}']")),
        ("text", "<${EMPTY}|${EMPTY:-d}|${UNSET:-}>", json!("<|d|>")),
        ("text", "${UNSET:-/%{a:-b}/${N}}", json!("/%{a:-b}/5")),
        ("text", "$${N} $N $$ ${N}$", json!("${N} $N $$ 5$")),
        ("regex", "${N}$${", json!("${N}$${")),
    ] {
        assert_eq!(built(&format!("{key}: \"{written}\""), &variables)[key], wanted, "{written}");
    }
    assert_eq!(
        built("map: {regex: '${N}', '${N}': x}", &variables)["map"],
        json!({"regex": "5", "${N}": "x"})
    );
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(built("text: '${host:name}'", &[])["text"], host.trim_end());
}

#[test]
fn running_needs_every_reference() {
    let compilation =
        compiler().compile(&file("p.yaml", yaml("text: '${A}'")), &Environment::default());
    let summaries: Vec<_> =
        compilation.result.err().unwrap().iter().map(Diagnostic::summary).collect();
    assert_eq!(summaries, ["/pipelines/p.yaml:3:51: `${A}` is not set"]);
}

#[test]
fn merges_chain_and_own_keys_win() {
    let anchors =
        "x-a: &a {text: a, count: 1, regex: '${'}\nx-b: &b {<<: *a, text: b, flag: true}\n";
    compile(&file("p.yaml", anchors.to_owned() + &yaml("count: 2, <<: [*b, {text: c}]")), &[]);
    let settings = BUILT.take();
    assert_eq!(
        json!([settings["text"], settings["count"], settings["flag"]]),
        json!(["b", 2, true])
    );
}

#[test]
fn the_version_and_fingerprints_follow_meaning_not_spelling() {
    let identity = |file: PipelineFile, value| {
        let pipeline = compile(&file, &[("A", value)]);
        let selector = pipeline.sources["in"].selector.settings.clone();
        (pipeline.version, pipeline.sinks["out"].settings.fingerprint, selector)
    };
    let text = yaml("text: '${A}', count: 1");
    let first = identity(file("p.yaml", &text), "one");
    let toml = "# The same.\n\
                sinks.out = {count = 1, text = '${A}', channel = 'queue', type = 'probe'}\n\
                channels.queue = {type = 'file'}\n\
                [sources.in]\n\
                selector = {type = 'replicating', channels = ['queue']}\n\
                listen = '127.0.0.1:1'\n\
                type = 'port'";
    assert_eq!(identity(file("other.toml", toml), "one"), first);
    assert_eq!(first.0.len(), 12);

    for other in
        [identity(file("p.yaml", &text), "two"), identity(file("/moved/p.yaml", &text), "one")]
    {
        assert!(other.0 == first.0 && other.1 != first.1);
    }
    let edited = identity(file("p.yaml", text.replace("count: 1", "count: 2")), "one");
    assert!(edited.0 != first.0 && edited.1 != first.1 && edited.2 == first.2);
}

#[test]
fn includes_and_secret_files_are_watched_and_only_includes_are_kept() {
    let folder = tempfile::tempdir().unwrap();
    let [secret, include] = ["secret", "include"].map(|name| folder.path().join(name));
    let file = file(folder.path().join("p.yaml"), yaml("include: include, text: '${file:${S}}'"));
    let variables = [("S", "secret")];
    let missing = compiler().compile(&file, &variables.into_iter().collect());
    assert_eq!(missing.result.err().unwrap().len(), 2);
    assert_eq!(missing.watched, [secret.clone(), include.clone()]);

    std::fs::write(&secret, "value\n\n").unwrap();
    std::fs::write(&include, "first").unwrap();
    let first = compile(&file, &variables);
    assert_eq!(BUILT.take()["text"], "value\n");
    assert_eq!(first.file.includes, [(include.clone(), b"first".to_vec())].into());

    std::fs::write(&include, "second").unwrap();
    let (stored, second) = (compile(&first.file, &variables), compile(&file, &variables));
    assert_eq!(stored.sinks["out"].settings, first.sinks["out"].settings);
    assert_ne!(second.sinks["out"].settings, first.sinks["out"].settings);
    assert!(stored.version == first.version && second.version != first.version);
}

#[test]
fn settings_and_messages_show_no_secret() {
    let probe = "text: '/srv/${TENANT}/${UNSET:-public}', password: swordfish, \
                 list: ['mysql://root:${KEY}@db/logs']";
    let pipeline =
        compile(&file("p.yaml", yaml(probe)), &[("TENANT", "a"), ("KEY", "k3y-k3y-k3y")]);
    let shown = json!({
        "type": "probe",
        "text": "/srv/${TENANT}/${UNSET:-public}",
        "password": "***",
        "list": ["mysql://***@db/logs"],
    });
    assert_eq!(pipeline.sinks["out"].settings.shown, shown);
    assert_eq!(
        (pipeline.redactor)("a public key k3y-k3y-k3y or swordfish for /srv/a/public/x"),
        "a public key ${KEY} or *** for /srv/${TENANT}/${UNSET:-public}/x"
    );
    let late = Diagnostic::at(&pipeline, &["sources", "in", "listen"], "k3y-k3y-k3y is taken");
    assert_eq!(late.summary(), "/pipelines/p.yaml:1:37: ${KEY} is taken");
}

#[test]
fn defaults_are_as_documented() {
    let text = yaml("}, spare: {type: probe}, other: {type: probe")
        .replace("[queue]", "[queue, fast]")
        .replace("{queue: }", "{queue: , fast: {type: memory}}")
        + "sink_groups: {pair: {type: load_balance, channel: fast, sinks: [spare, other]}}";
    let pipeline = compile(&file("p.yaml", text), &[]);
    let channel = |name: &str| {
        let ChannelSpec { kind, max_bytes, consumer, .. } = &pipeline.channels[name];
        (*kind, *max_bytes, consumer.as_str())
    };
    assert_eq!(channel("queue"), (ChannelKind::File, 1 << 30, "out"));
    assert_eq!(channel("fast"), (ChannelKind::Memory, 32 << 20, "pair"));
    let GroupSpec { policy, timeout, members, .. } = &pipeline.groups["pair"];
    assert_eq!((*policy, timeout.as_secs()), (GroupPolicy::RoundRobin, 10));
    assert_eq!(members, &["spare", "other"]);
    assert_eq!(pipeline.dead_letters.max_bytes, 1 << 30);
}

#[test]
fn a_garbled_file_compiles_or_gets_a_reason() {
    const PIECES: [&str; 24] = [
        "",
        " ",
        "\n",
        ":",
        ",",
        "{",
        "}",
        "[",
        "]",
        "'",
        "\"",
        "#",
        "é",
        "日",
        "${A}",
        "${B}",
        "null",
        "{}",
        "[]",
        "*a",
        "&a ",
        "=",
        "://u:p@",
        "password: ",
    ];
    let probe = "map: {a: b}, list: [c]}, s: {type: probe}, t: {type: probe";
    let yaml = yaml(probe)
        .replace(
            "channels: [queue]",
            "selector: {type: multiplexing, header: h, mapping: {a: [queue]}, default: [m]}",
        )
        .replace("{queue: }", "{queue: {directory: d}, m: {type: memory}}")
        + "sink_groups: {g: {type: failover, channel: m, sinks: [s, t]}}\n\
           tests: [{name: n, event: {body: b}, expect: [{channels: [m]}]}]\nrenamed_from: old\n";
    let toml = toml::to_string(&serde_yaml::from_str::<Value>(&yaml).unwrap()).unwrap();
    let (compiler, environment) = (compiler(), [("A", "[1]")].into_iter().collect());
    let mut random = fastrand::Rng::with_seed(3);
    for (name, sample) in [("p.yaml", yaml), ("p.toml", toml)] {
        compile(&file(name, &sample), &[]);
        let words: Vec<_> = sample.split_inclusive(|c: char| !c.is_alphanumeric()).collect();
        for _ in 0..2_000 {
            let mut words: Vec<_> = words.iter().map(|word| word.to_string()).collect();
            for _ in 0..random.usize(1..4) {
                let (at, piece) =
                    (random.usize(..words.len()), PIECES[random.usize(..PIECES.len())]);
                let kept = words[at].trim_start_matches(char::is_alphanumeric);
                words[at] = format!("{piece}{}", if random.u8(..4) > 0 { kept } else { "" });
            }
            let file = file(name, words.concat());
            let checked = compiler.check(&file, &environment).diagnostics;
            match compiler.compile(&file, &environment).result {
                Ok(_) => assert_eq!(checked, [], "{}", file.text),
                Err(mistakes) => {
                    assert!(
                        !mistakes.is_empty() && mistakes.len() == checked.len(),
                        "{}",
                        file.text
                    );
                    assert!(mistakes.iter().all(|it| it.render(true).contains(name)));
                }
            }
        }
    }
}
