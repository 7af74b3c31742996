//! `flowctl positions`.

use flowctl_testkit::{numbered_lines, sandbox};

use crate::support::*;

#[test]
fn a_position_is_shown_and_set_back() {
    up_and_down(|leave| {
        let sandbox = &sandbox!();
        sandbox.save(
            "p.yaml",
            "
            sources:
              in: {type: taildir, paths: [../in/*.log], channels: [queue]}
            channels: {queue: {}}
            sinks:
              out: {type: file, channel: queue, path: ../out/p.log}
            ",
        );
        sandbox.write("in/app.log", numbered_lines(0..100));
        let runner = sandbox.start();
        runner.wait_for_lines(OUTPUT, 100);
        let runner = leave(runner);

        run(sandbox, "positions show").assert_success().assert_says("p/in").assert_says("app.log");
        let shown = run(sandbox, "positions show p/in --json").json();
        assert_eq!(shown[0]["offset"], numbered_lines(0..100).len());
        run(sandbox, "positions show p/out").assert_code(1).assert_says("there is p/in");
        run(sandbox, "positions set p/in other.log 0 --yes").assert_code(1).assert_says("no input");
        let set = format!("positions set p/in in/app.log {}", numbered_lines(0..90).len());
        run(sandbox, &set).assert_code(1).assert_says("read again").assert_says("--yes");
        run(sandbox, &format!("{set} --yes")).assert_success();

        let runner = runner.unwrap_or_else(|| sandbox.start());
        sandbox.append("in/app.log", numbered_lines(100..110));
        runner.wait_for_lines(OUTPUT, 120);
        runner.finish();
        assert_eq!(sandbox.text(OUTPUT), numbered_lines(0..100) + &numbered_lines(90..110));
    });
}
