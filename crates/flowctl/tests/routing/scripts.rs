use flowctl_testkit::conformance::send_lines;
use flowctl_testkit::{Audit, Sandbox, Signal, Traffic, free_address, sandbox};
use serde_json::json;

use crate::interceptors::{pipeline, send_through, wait_until_stored};
use crate::{count, events};

const SCRIPT: &str = "{type: script, file: s.luau}";
const STAGE: &str = "interceptors[0].script";

fn bodies(sandbox: &Sandbox) -> String {
    let events = events(sandbox, "out/events");
    events.iter().map(|event| format!("{}\n", event["body"].as_str().unwrap())).collect()
}

#[test]
fn a_script_changes_drops_and_splits_and_the_books_balance() {
    let sandbox = sandbox!();
    sandbox.save(
        "s.luau",
        "
        function process(event)
          local order = json.decode(event.body)
          event.headers.order = order.id
          local parts = {}
          for _, item in order.items do
            table.insert(parts, json.encode(item))
          end
          return parts
        end
    ",
    );
    let lines = [r#"{"id":9007199254740993,"items":[[],[],null]}"#, r#"{"id":2,"items":[]}"#, "{"];
    let status = send_through(&sandbox, &[SCRIPT, "{type: uuid}"], &lines).finish();

    assert_eq!(bodies(&sandbox), "[]\n[]\nnull\n");
    let events = events(&sandbox, "out/events");
    assert_eq!(events[2]["headers"]["order"], "9007199254740993");
    assert_ne!(events[0]["headers"]["id"], events[1]["headers"]["id"]);
    let source = status.source("p/in");
    let books = json!([source["added"], source["filtered"][STAGE], source["dead_lettered"][STAGE]]);
    assert_eq!(books, json!([2, 1, 1]));
}

#[test]
fn an_endless_loop_or_a_memory_bomb_costs_one_event() {
    let sandbox = sandbox!();
    sandbox.save(
        "s.luau",
        "
        function process(event)
          while event.body == 'loop' do end
          while event.body == 'bomb' do hoard = {hoard, buffer.create(1e6)} end
          assert(event.body ~= 'fail', 'on purpose')
        end
    ",
    );
    let lines = ["1", "loop", "2", "bomb", "3", "fail", "4"];
    let runner = send_through(&sandbox, &[SCRIPT], &lines);
    sandbox
        .flowctl(&["dead-letters", "list", "p"])
        .assert_says("s.luau:2: the script ran for over 250ms")
        .assert_says("needs over 32MiB")
        .assert_says("s.luau:4: on purpose");
    assert_eq!(runner.finish().source("p/in")["dead_lettered"][STAGE], 3);
    assert_eq!(bodies(&sandbox), "1\n2\n3\n4\n");
}

#[test]
fn a_batch_of_endless_loops_holds_up_neither_an_edit_nor_a_stop() {
    let (sandbox, address) = (sandbox!(), free_address());
    let endless = "function process(event) while true do end end";
    sandbox.save("s.luau", endless);
    sandbox.save("p.yaml", &pipeline(address, &["{type: script, file: s.luau, timeout: 10s}"]));
    let runner = sandbox.start();
    let send_and_see_it_spin = || {
        let before = runner.process().cpu_time();
        send_lines(address, &vec![b"x".to_vec(); 1000]);
        runner.wait_until("the loop", || (runner.process().cpu_time() - before).as_millis() > 300);
    };

    send_and_see_it_spin();
    sandbox.save("s.luau", "function process(event) end");
    runner.wait_for_lines("out/events", 1000);

    sandbox.save("s.luau", endless);
    runner.reload();
    send_and_see_it_spin();
    runner.stop().assert_success();

    // A socket cannot be read again, so what the script never got to is kept.
    let status = sandbox.start().finish();
    assert_eq!(status.pipeline("p")["dead_letters"]["queued"], 1000);
    assert_eq!(bodies(&sandbox), "x\n".repeat(1000));
}

#[test]
fn a_script_edited_under_load_takes_effect_with_no_loss() {
    for watched in [true, false] {
        let (sandbox, address) = (sandbox!(), free_address());
        let script = |version| format!("function process(event) event.headers.v = {version} end");
        sandbox.save("s.luau", &script(0));
        sandbox.save("p.yaml", &pipeline(address, &[SCRIPT]));
        let runner = sandbox.launch().args(if watched { &[] } else { &["--no-watch"] }).start();
        let save = |text: &str| {
            sandbox.save("s.luau", text);
            if !watched {
                runner.process().signal(Signal::HUP);
            }
        };

        let flow = Traffic::per_second(5000).send_to(address);
        for version in 0..4 {
            if version == 2 {
                save("function process(event");
                runner.wait_for_log("s.luau:");
            }
            save(&script(version));
            let header = format!(r#""v":"{version}""#);
            runner.wait_until("the new version", || sandbox.text("out/events").contains(&header));
        }
        let sent = flow.stop();
        wait_until_stored(&runner, sent.count);
        assert_eq!(count(&runner.finish().source("p/in")["starts"]), 1);

        Audit::of(bodies(&sandbox).as_bytes(), 0..sent.count).assert_exactly_once();
        let events = events(&sandbox, "out/events");
        assert!(events.iter().map(|event| event["headers"]["v"].as_str()).is_sorted());
    }
}

#[test]
fn validate_compiles_the_script_and_names_its_line() {
    let sandbox = sandbox!();
    sandbox.save("p.yaml", &pipeline(free_address(), &[SCRIPT]));
    sandbox.flowctl(&["validate"]).assert_code(1).assert_says("cannot read");
    sandbox.save("s.luau", "function process(event)\n  if event then\nend");
    sandbox.flowctl(&["validate"]).assert_code(1).assert_says("s.luau:4: Expected 'end'");
}
