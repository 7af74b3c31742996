//! Files that cannot be read are reported, and block nothing else.

use std::fs::Permissions;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

const SOURCES: [&str; 2] =
    ["type: taildir, paths: ['../in/*']", "type: spooldir, directory: ../in, settle: 10ms"];

#[test]
fn each_bad_file_is_reported_with_its_cause_and_read_once_cured() {
    for source in SOURCES {
        let sandbox = with_source(source, "", "text");
        sandbox.write("in/binary", (0..=255).cycle().take(5000).collect::<Vec<u8>>());
        sandbox.write("in/wide", b"\xff\xfea\0\n\0");
        sandbox.write("in/damaged.gz", b"\x1f\x8b\x08\xff and no more of an archive");
        let fifo = std::process::Command::new("mkfifo").arg(sandbox.path("in/fifo")).status();
        assert!(fifo.unwrap().success());
        symlink("../target", sandbox.path("in/link")).unwrap();
        let secret = sandbox.write("in/secret", "secret\n");
        std::fs::set_permissions(&secret, Permissions::from_mode(0o000)).unwrap();
        sandbox.write("in/good", "good\n");

        let runner = sandbox.launch().unprivileged().start();
        for (name, cause) in [
            ("binary", "not read: it is a binary file"),
            ("wide", "set `encoding: utf-16`"),
            ("damaged.gz", "not read: invalid gzip header"),
            ("fifo", "not read: it is a FIFO"),
            ("link", "not read: the link leads nowhere"),
            ("secret", "not read: Permission denied"),
        ] {
            wait_for_note(&runner, name, cause);
            assert_eq!(runner.log().matches(cause).count(), 1, "{}", runner.log());
        }
        runner.wait_for_lines(OUT, 1);
        std::fs::set_permissions(&secret, Permissions::from_mode(0o644)).unwrap();
        sandbox.write("target", "linked\n");
        runner.wait_for_lines(OUT, 3);
        runner.finish();
        assert_eq!(sorted_lines(&sandbox), ["good", "linked", "secret"]);
    }
}

#[test]
fn bytes_that_do_not_decode_cost_only_themselves() {
    for source in SOURCES {
        let sandbox = with_source(&format!("{source}, encoding: gbk"), "", "text");
        sandbox.write("in/a", b"a\xffb\xd6\xd0\nnext\n");
        assert_eq!(counter(&finish(&sandbox, sandbox.start(), 2), "undecodable_bytes"), 1);
        assert_eq!(sandbox.text(OUT), "a\u{FFFD}b中\nnext\n");

        let sandbox = with_source(source, "", "text");
        sandbox.write("in/a", b"\xff\xfe a\xc3\nnext\n");
        finish(&sandbox, sandbox.start(), 2);
        assert_eq!(sandbox.read(OUT), b"\xff\xfe a\xc3\nnext\n");
    }
}

#[test]
fn mistakes_in_the_settings_are_refused_with_their_cause() {
    for (source, cause) in [
        ("type: taildir, paths: ['../in/[a']", "invalid glob pattern"),
        ("type: taildir, paths: [../in/]", "end the pattern with `/*`"),
        ("type: taildir, paths: [a], encoding: ebcdic", "unknown encoding"),
        ("type: taildir, paths: [a], max_line_size: 1GiB", "must be from 16B to 64MiB"),
        ("type: spooldir, directory: .", "holds the pipeline file"),
        ("type: spooldir, directory: ../in, done_suffix: ''", "the end of a file name"),
        ("type: spooldir, directory: ../in, read_as: file, encoding: gbk", "applies to lines"),
    ] {
        with_source(source, "", "text").flowctl(&["validate"]).assert_code(1).assert_says(cause);
    }
}
