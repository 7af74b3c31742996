//! Files past the limits, and files as people's tools save them.

use flowctl_testkit::sandbox;

use crate::{edited, errors, only_error, with_file};

#[test]
fn a_file_past_the_size_limit_is_refused() {
    let mut text = edited(&[]);
    text += &"#".repeat((1 << 20) - text.len());
    assert_eq!(errors(&with_file("web.yaml", &text)).len(), 0);
    only_error(&with_file("web.yaml", text + "#"), "larger than 1 MiB");
}

#[test]
fn deep_nesting_is_refused() {
    let block: String = (0..200).map(|depth| format!("{}a:\n", " ".repeat(depth))).collect();
    for yaml in [block, "[".repeat(1_000_000), "- ".repeat(100_000), "{a: ".repeat(100)] {
        only_error(&with_file("web.yaml", yaml), "nested more than 64 deep");
    }
    let table = format!("[{}a]", "a.".repeat(70));
    only_error(&with_file("web.toml", table), "nested more than 64 deep");
    for toml in [format!("a = {}", "[".repeat(500_000)), format!("{}a = 1", "a.".repeat(200_000))] {
        assert_eq!(errors(&with_file("web.toml", toml)).len(), 1);
    }
}

#[test]
fn an_alias_bomb_is_refused() {
    let level = |n| format!("x-{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    let laughs = "x-0: &a0 lol\n".to_owned() + &(1..12).map(level).collect::<String>();
    let wide = format!("x-0: &a0 [{}]\nx-1: [{}]", "a, ".repeat(5_000), "*a0, ".repeat(5_000));
    let long = format!("x-0: &a0 {}\nx-1: [{}]", "a".repeat(500_000), "*a0, ".repeat(50_000));
    for yaml in [laughs, wide, long] {
        only_error(&with_file("web.yaml", yaml), "aliases expand the file too far");
    }
    only_error(&with_file("web.yaml", "x-0: &a [*a]"), "nested more than 64 deep");
}

#[test]
fn a_file_with_no_pipeline_in_it_is_refused() {
    for (name, text) in [("a.yaml", ""), ("a.yaml", "# later\n---\n"), ("a.toml", "# later\n")] {
        only_error(&with_file(name, text), "the file is empty");
    }
    only_error(&with_file("web.yaml", "a1.sources = r1\n"), "does not hold a map");
    only_error(&with_file("web.yaml", edited(&[]) + "---\nsinks: {}\n"), "second YAML document");
    only_error(&with_file("web.yaml", edited(&[("north", "!secret x")])), "tags are not supported");
}

#[test]
fn what_is_not_a_text_file_is_refused() {
    let latin = [edited(&[]).as_bytes(), b"# caf\xe9\n"].concat();
    assert_eq!(only_error(&with_file("web.yaml", latin), "not UTF-8")["line"], 29);
    let sandbox = sandbox!();
    let pipe = sandbox.path("pipelines/web.yaml");
    rustix::fs::mkfifoat(rustix::fs::CWD, pipe, rustix::fs::Mode::RUSR).unwrap();
    only_error(&sandbox, "not a regular file");
}

#[test]
fn encodings_and_line_endings_change_nothing() {
    let test = "tests:\n  - name: t\n    source: web\n    event:\n      body: |\n        日志\n    \
                expect: {body: \"日志\\n\"}\n---\n";
    for text in [edited(&[]) + test, edited(&[("ack:", "akc:")])] {
        let clean = with_file("web.yaml", &text).flowctl(&["test"]);
        assert!(
            clean.stdout.contains("1 passed") || clean.stderr.contains("web.yaml:5:5"),
            "{clean}"
        );
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = |order: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(order).collect();
        let forms: [Vec<u8>; 3] =
            [windows.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)];
        for form in forms {
            let saved = with_file("web.yaml", form).flowctl(&["test"]);
            assert_eq!(saved.to_string(), clean.to_string());
        }
    }
}

#[test]
fn a_flood_of_mistakes_is_counted_and_long_lines_are_cut() {
    let sinks: String =
        (0..20_000).map(|n| format!("s{n}: {{type: discard, channel: c{n}}}, ")).collect();
    let text = format!(
        "sources: {{a: {{type: generator, channels: [a]}}}}\nchannels: {{a: {{}}}}\nsinks: {{{sinks}}}"
    );
    let finished = with_file("web.yaml", text).flowctl(&["validate"]).assert_code(1);
    let finished = finished.assert_says("19000 more mistakes");
    assert!(finished.stderr.len() < 2 << 20, "{} bytes", finished.stderr.len());
}

#[test]
fn letter_case_and_quotes_do_not_change_a_word_or_a_number() {
    let loose = [("netcat", "NETCAT"), ("json", "Json"), ("true", "yes"), ("50", "'50'")];
    assert_eq!(errors(&with_file("web.yaml", edited(&loose))).len(), 0);
}

#[test]
fn characters_that_come_with_pasting_are_named() {
    for (old, new, words) in [
        ("type: netcat", "type:\u{a0}netcat", "no-break space"),
        ("    ack", "    \u{a0}\u{a0}ack", "no-break space"),
        ("type: netcat", "type： netcat", "full-width colon"),
        ("sources:", "```yaml\nsources:", "Markdown fence"),
    ] {
        only_error(&with_file("web.yaml", edited(&[(old, new)])), words);
    }
    only_error(&with_file("web.toml", "renamed_from = “old”"), "curly quote");
}
