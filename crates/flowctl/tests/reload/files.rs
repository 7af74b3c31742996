//! The ways in which files are saved, and broken.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::Duration;

use flowctl_testkit::{Runner, Traffic, assert_exactly_once, dedent, sandbox};

use crate::{Web, output};

/// Ten times the promised 2 s.
const SAVE_DEADLINE: Duration = Duration::from_secs(20);

/// Waits for the sink's `starts`th version, which shows too that no save was applied twice.
fn wait_for_version(runner: &Runner, starts: u64) {
    let now = || runner.status().sink("web/out")["starts"].as_u64().filter(|&now| now >= starts);
    assert_eq!(runner.wait_for("the save to apply", SAVE_DEADLINE, now), starts);
}

#[test]
fn every_way_of_saving_applies_once() {
    let (sandbox, web) = (sandbox!(), Web::new());
    let version = |path| Web { path, ..web.clone() }.yaml();
    let relink = |target: &str, link: &str| {
        symlink(target, sandbox.path("pipelines/.link")).unwrap();
        fs::rename(sandbox.path("pipelines/.link"), sandbox.path("pipelines").join(link)).unwrap();
    };
    web.save(&sandbox);
    let runner = sandbox.start();

    let saves: [&dyn Fn(); 8] = [
        &|| sandbox.save("web.yaml", &version("by-rename")),
        &|| sandbox.save_in_place("web.yaml", &version("in-place")),
        &|| {
            fs::rename(sandbox.path("pipelines/web.yaml"), sandbox.path("pipelines/web.yaml~"))
                .unwrap();
            sandbox.write("pipelines/.web.yaml.swp", "swap");
            sandbox.write("pipelines/#web.yaml#", "autosave");
            sandbox.write("pipelines/web.yaml.bak", "backup");
            sandbox.save_in_place("web.yaml", &version("by-editor"));
        },
        &|| {
            sandbox.write("releases/1.yaml", version("by-link"));
            relink("../releases/1.yaml", "web.yaml");
        },
        &|| drop(sandbox.write("releases/1.yaml", version("behind-link"))),
        // Kubernetes links each file through `..data`, and swaps only that.
        &|| {
            sandbox.write("pipelines/..1/web.yaml", version("config-map"));
            relink("..1", "..data");
            relink("..data/web.yaml", "web.yaml");
        },
        &|| {
            sandbox.write("pipelines/..2/web.yaml", version("config-map-update"));
            relink("..2", "..data");
            fs::remove_dir_all(sandbox.path("pipelines/..1")).unwrap();
        },
        &|| {
            sandbox.write("next/web.yaml", version("whole-folder"));
            fs::rename(sandbox.path("pipelines"), sandbox.path("previous")).unwrap();
            fs::rename(sandbox.path("next"), sandbox.path("pipelines")).unwrap();
        },
    ];
    for (starts, save) in (2..).zip(saves) {
        save();
        wait_for_version(&runner, starts);
    }

    sandbox.save("extra.yaml", &Web::new().yaml());
    runner.wait_for_status("the added file", |it| it.pipeline("extra")["version"].is_string());
    fs::remove_file(sandbox.path("pipelines/extra.yaml")).unwrap();
    runner.wait_for_status("the removed file", |it| it.pipeline("extra").is_null());

    web.send(&runner, 0..10);
    assert!(!runner.log().contains("ERROR"), "{}", runner.log());
    assert_eq!(runner.finish().source("web/in")["starts"], 1);
    assert_exactly_once(&sandbox.read("out/whole-folder"), 0..10);
}

#[test]
fn a_broken_file_changes_nothing_and_says_why() {
    let (sandbox, web) = (sandbox!(), Web::new());
    web.save(&sandbox);
    let runner = sandbox.launch().unprivileged().start();
    let version = runner.status().pipeline("web")["version"].clone();
    let flow = Traffic::per_second(5_000).send_to(web.address);

    let yaml = web.yaml();
    let unreadable = || {
        sandbox.save("web.yaml", &yaml);
        fs::set_permissions(sandbox.path("pipelines/web.yaml"), fs::Permissions::from_mode(0o000))
            .unwrap();
    };
    let breakages: [(&dyn Fn(), &str); 5] = [
        (&|| sandbox.save("web.yaml", &yaml.replace("listen", "lisen")), "unknown key `lisen`"),
        (&|| sandbox.save_in_place("web.yaml", ""), "empty"),
        (&|| sandbox.save_in_place("web.yaml", &yaml[..yaml.len() - 20]), "web.yaml:6"),
        (&|| sandbox.save_in_place("web.yaml", yaml.split_once("sinks").unwrap().0), "sink"),
        (&unreadable, "Permission denied"),
    ];
    for (breakage, reason) in breakages {
        breakage();
        let told = |it: &flowctl_testkit::Status| {
            it.pipeline("web")["last_reload"]["errors"].to_string().contains(reason)
        };
        let status = runner.wait_for_status(reason, told);
        assert_eq!(status.pipeline("web")["version"], version);
        assert_eq!(status.pipeline("web")["disk_differs"], true);
        runner.wait_for_log(reason);
        sandbox.flowctl(&["reload"]).assert_code(1).assert_says(reason);
    }

    Web { path: "b.log", ..web }.save(&sandbox);
    wait_for_version(&runner, 2);
    let sent = flow.stop().count;
    runner.wait_for_status("every line", |it| it.source("web/in")["received"] == sent);
    let status = runner.finish();
    assert_eq!(
        (&status["healthy"], &status.pipeline("web")["disk_differs"]),
        (&true.into(), &false.into())
    );
    assert_exactly_once(&output(&sandbox, &["a.log", "b.log"]), 0..sent);
}

#[test]
fn a_missing_folder_or_a_broken_env_file_removes_nothing() {
    let (sandbox, web) = (sandbox!(), Web::new());
    web.save(&sandbox);
    sandbox.write("env", "A=1\n");
    let runner = sandbox.launch().args(&["--env-file", "env"]).start();
    for name in ["pipelines", "env"] {
        fs::rename(sandbox.path(name), sandbox.path("away")).unwrap();
        runner.wait_for_status("the problem", |it| it["problems"].to_string().contains(name));
        fs::rename(sandbox.path("away"), sandbox.path(name)).unwrap();
        runner.wait_for_status("the cure", |it| it["healthy"] == true);
    }
    web.send(&runner, 0..10);
    assert!(runner.finish().pipeline("web")["last_reload"].is_null());
}

#[test]
fn a_file_that_is_half_written_or_briefly_absent_is_waited_for() {
    let (sandbox, web) = (sandbox!(), Web::new());
    let with_tail = |path| Web { path, ..web.clone() }.yaml() + "dead_letters: {max_size: 2MiB}\n";
    sandbox.save("web.yaml", &with_tail("a.log"));
    let runner = sandbox.start();
    // Once an edit has applied, the folder is being watched.
    sandbox.save("web.yaml", &with_tail("b.log"));
    wait_for_version(&runner, 2);

    // What is tested is that nothing happens for a time, so here the test sleeps.
    let pause = || std::thread::sleep(Duration::from_millis(300));
    let text = dedent(&with_tail("c.log"));
    let (valid_half, rest) = text.split_at(text.find("dead_letters").unwrap());
    let mut file = fs::File::create(sandbox.path("pipelines/web.yaml")).unwrap();
    file.write_all(valid_half.as_bytes()).unwrap();
    pause();
    file.write_all(rest.as_bytes()).unwrap();
    drop(file);
    wait_for_version(&runner, 3);

    fs::remove_file(sandbox.path("pipelines/web.yaml")).unwrap();
    pause();
    sandbox.save("web.yaml", &with_tail("d.log"));
    wait_for_version(&runner, 4);

    let log = runner.log();
    assert!(!log.contains("dead letters") && !log.contains("removed"), "{log}");
    runner.finish();
}

#[test]
fn a_broken_file_runs_from_its_last_good_copy_after_a_restart() {
    let (sandbox, other) = (sandbox!(), Web { path: "other.log", ..Web::new() });
    let web = Web { source: ", interceptors: [{type: script, file: pass.luau}]", ..Web::new() };
    web.save(&sandbox);
    sandbox.write("pipelines/pass.luau", "function process(event) return event end");
    sandbox.save("other.yaml", &other.yaml());
    sandbox.start().kill();

    let breakages: [&dyn Fn(); 2] =
        [&|| drop(sandbox.write("pipelines/pass.luau", "function (")), &|| {
            sandbox.save("web.yaml", "sources: [")
        }];
    for (round, breakage) in (0..).zip(breakages) {
        breakage();
        sandbox.save("never-good.yaml", "sinks: 1");
        let runner = sandbox.start();
        web.send(&runner, round..round + 1);
        sandbox
            .flowctl(&["status"])
            .assert_says("web  degraded")
            .assert_says("other  healthy")
            .assert_says("never-good  not running");
        runner.finish();
    }
    assert_exactly_once(&sandbox.read("out/a.log"), 0..2);
}
