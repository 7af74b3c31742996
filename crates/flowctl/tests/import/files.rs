//! The file that is read, as people save it, and the files that are written.

use flowctl_testkit::{Sandbox, sandbox};

use crate::{MINIMAL, fixture, import, imported, pipeline, yaml};

fn written(sandbox: &Sandbox) -> Vec<String> {
    let name = |path: &std::path::PathBuf| Some(path.file_name()?.to_str()?.to_owned());
    sandbox.files("pipelines").iter().filter_map(name).collect()
}

#[test]
fn a_file_as_people_save_it_gives_the_same_pipeline() {
    let wanted = pipeline(&imported(MINIMAL).0, "a1");
    let utf16 = format!("\u{feff}{MINIMAL}");
    for variant in [
        format!("\u{feff}{}", MINIMAL.replace('\n', " \t\r\n\r\n")).into_bytes(),
        MINIMAL.replace('\n', "\r").replace(" = ", ":").into_bytes(),
        MINIMAL.replace(" = ", " \\\n\t").into_bytes(),
        MINIMAL.replace('\n', " #注释 = a\n").into_bytes(),
        MINIMAL.replace("= ", "=\u{a0}").replace('\n', "\u{3000}\n").into_bytes(),
        MINIMAL.replace("netcat", "NETCAT").replace("localhost", "LocalHost").into_bytes(),
        [b"# \xc5\xe4\xd6\xc3\n", MINIMAL.trim_end().as_bytes()].concat(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        assert_eq!(pipeline(&imported(&variant).0, "a1"), wanted, "{}", variant.escape_ascii());
    }
}

#[test]
fn a_boolean_with_a_note_is_false_as_in_flume_and_is_reported() {
    let (sandbox, report) = imported(format!("{MINIMAL}a1.sources.r1.ack-every-event = true #yes"));
    assert_eq!(pipeline(&sandbox, "a1")["sources"]["r1"].get("ack"), None);
    report.assert_says("line 11: `ack-every-event` is imported as false");
}

#[test]
fn a_mistyped_line_is_reported_without_its_password() {
    let (_, report) = imported(format!("{MINIMAL}a1.sinks.k1.password＝hunter2\nhunter2 = x"));
    assert!(!report.assert_says("line 11").assert_says("line 12").stdout.contains("hunter2"));
}

#[test]
fn a_file_that_cannot_be_read_writes_nothing() {
    for (properties, says) in [
        (format!("{MINIMAL}a1.sinks.k1.dir = C:\\users"), "flume.conf: line 11: `\\u`"),
        ("sources:\n  web: {}\n".to_owned(), "defines no agent"),
        (MINIMAL.repeat(5000), "larger than 1 MiB"),
    ] {
        let sandbox = sandbox!();
        import(&sandbox, properties, &[]).assert_code(1).assert_says(says);
        assert_eq!(written(&sandbox), [""; 0]);
    }
}

#[test]
fn references_that_multiply_are_refused() {
    let level = |n: u32| format!("v{n} = {}\n", format!("${{v{}}}", n + 1).repeat(100));
    let levels: String = (0..7).map(level).collect();
    let properties = format!("{MINIMAL}{levels}a1.sources.r1.bind = ${{v0}}");
    import(&sandbox!(), properties, &[]).assert_code(1).assert_says("add too much text");
}

#[test]
fn nothing_is_overwritten_and_no_agent_is_written_if_one_cannot_be() {
    for existing in ["hub.yaml", "hub.toml"] {
        let sandbox = sandbox!();
        sandbox.write(format!("pipelines/{existing}"), "mine");
        import(&sandbox, fixture("aggregate"), &[]).assert_code(1).assert_says(existing);
        assert_eq!(written(&sandbox), [existing]);
        assert_eq!(sandbox.text(format!("pipelines/{existing}")), "mine");
    }
}

#[test]
fn name_picks_an_agent_or_names_the_only_one() {
    let sandbox = sandbox!();
    import(&sandbox, fixture("aggregate"), &["--name", "hub"]).assert_success();
    import(&sandbox, MINIMAL, &["--name", "web"]).assert_success();
    let unknown = import(&sandbox, fixture("aggregate"), &["--name", "a1"]);
    unknown.assert_code(1).assert_says("its agents are `files`, `port`, `hub`");
    assert_eq!(written(&sandbox), ["hub.yaml", "web.yaml"]);
}

#[test]
fn names_and_values_stay_text() {
    let label = r"
        a1.sources.r1.interceptors = i
        a1.sources.r1.interceptors.i.type = static
        a1.sources.r1.interceptors.i.key = *k: [
        a1.sources.r1.interceptors.i.value = it's\nsinks: {} \u001b[2J ${file:/none} %{x}";
    let properties = (MINIMAL.to_owned() + label).replace("a1.", r"/out/a\n\u001b1.");
    let (sandbox, report) = imported(properties.replace("c1", "c:1").replace(".c:1", r".c\:1"));
    assert_eq!(written(&sandbox), ["_out_a__1.yaml"]);
    assert!(!report.stdout.contains('\x1b'));
    let source = &pipeline(&sandbox, "_out_a__1")["sources"]["r1"];
    assert_eq!(source["channels"], yaml("[c_1]"));
    let value = &source["interceptors"][0]["headers"]["*k: ["];
    assert_eq!(value, "it's\nsinks: {} \x1b[2J $${file:/none} %{x}");
}
