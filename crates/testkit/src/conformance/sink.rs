use std::collections::BTreeSet;
use std::fs::File;

use super::{Body, Script, WATCH_PAUSE, assert_same, check_settings, lines_in_out, send_lines};
use crate::{OrPanic, Runner, Sandbox, free_address};

type ReadBack<'a> = Box<dyn Fn(&Sandbox) -> Vec<Body> + 'a>;

/// A sink, and how to read back what it delivered. Settings are the inside of a YAML `{...}`,
/// without `type` and `channel`.
pub struct SinkCase<'a> {
    kind: &'a str,
    settings: String,
    edited: Option<String>,
    /// `None` for a sink that keeps nothing.
    read_back: Option<ReadBack<'a>>,
    written_as: fn(&[u8]) -> Body,
    exactly_once: bool,
}

impl<'a> SinkCase<'a> {
    /// A sink that writes a line for each event, to standard output or to files in `../out`
    /// whose names sort by age.
    pub fn new(kind: &'a str, settings: &str) -> Self {
        Self {
            kind,
            settings: settings.to_owned(),
            edited: None,
            read_back: Some(Box::new(lines_in_out)),
            written_as: <[u8]>::to_vec,
            exactly_once: false,
        }
    }

    /// Other settings that deliver to the same place, for the edit of the sink itself.
    pub fn edited(self, settings: &str) -> Self {
        Self { edited: Some(settings.to_owned()), ..self }
    }

    /// For any other destination: all the events that it holds, oldest first.
    pub fn read_back_with(self, read_back: impl Fn(&Sandbox) -> Vec<Body> + 'a) -> Self {
        Self { read_back: Some(Box::new(read_back)), ..self }
    }

    /// Only the counters can show what this sink delivered.
    pub fn keeps_nothing(self) -> Self {
        Self { read_back: None, ..self }
    }

    /// What an event with this body and no headers looks like when it is read back.
    pub fn written_as(self, written_as: fn(&[u8]) -> Body) -> Self {
        Self { written_as, ..self }
    }

    /// Not even `kill -9` makes the sink repeat an event.
    pub fn exactly_once(self) -> Self {
        Self { exactly_once: true, ..self }
    }

    pub fn check(self, sandbox: &Sandbox) {
        let (kind, address) = (self.kind, free_address());
        let pipeline = |settings: &str, gibibytes: u32| {
            format!(
                "
                sources:
                  in: {{type: netcat, listen: '{address}', channels: [queue]}}
                channels:
                  queue: {{max_size: {gibibytes}GiB}}
                sinks:
                  tested: {{type: {kind}, channel: queue, {settings}}}
                "
            )
        };
        let start = |run: u32| {
            let stdout = File::create(sandbox.path(format!("out/stdout-{run}")));
            sandbox.launch().stdout(stdout.or_panic("capture standard output")).start()
        };
        let starts = |runner: &Runner| runner.status().sink("p/tested")["starts"].clone();
        let command = |verb| sandbox.flowctl(&[verb, "p/tested"]).assert_success();
        // Returns once the events are stored, whether or not they are delivered.
        let send = |runner: &Runner, bodies: &[Body]| {
            let entered = |status: &crate::Status| status.channel("p/queue")["entered"].as_u64();
            let goal = entered(&runner.status()).map(|before| before + bodies.len() as u64);
            send_lines(address, bodies);
            runner.wait_for_status("the events to be stored", |status| entered(status) == goal);
        };
        check_settings(sandbox, kind, &self.settings, |settings| pipeline(settings, 1));

        let (runner, mut script) = (start(1), Script::default());
        send(&runner, script.numbered(2000));
        send(&runner, script.awkward());
        self.expect(sandbox, &runner, &script, "numbered, binary and large bodies", false);

        send(&runner, script.numbered(2000));
        sandbox.save("p.yaml", &pipeline(&self.settings, 2));
        runner.reload();
        assert_eq!(starts(&runner), 1, "an edit of its channel must not restart a sink");
        if let Some(edited) = &self.edited {
            send(&runner, script.numbered(2000));
            sandbox.save("p.yaml", &pipeline(edited, 2));
            runner.reload();
            assert_eq!(starts(&runner), 2);
        }
        send(&runner, script.numbered(2000));
        self.expect(sandbox, &runner, &script, "edits", false);

        command("pause");
        send(&runner, script.numbered(100));
        std::thread::sleep(WATCH_PAUSE);
        let queued = runner.status().channel("p/queue")["queued"].clone();
        assert_eq!(queued, 100, "a paused sink must deliver nothing");
        command("resume");
        self.expect(sandbox, &runner, &script, "a pause", false);

        send(&runner, script.numbered(10_000));
        runner.stop().assert_success();
        let runner = start(2);
        self.expect(sandbox, &runner, &script, "a stop and start", false);

        command("pause");
        send(&runner, script.numbered(30_000));
        command("resume");
        runner.kill();
        let runner = start(3);
        send(&runner, script.numbered(100));
        self.expect(sandbox, &runner, &script, "kill -9", !self.exactly_once);

        let status = runner.finish();
        assert_eq!(status.channel("p/queue")["dead_lettered"], 0);
        assert!(status.channel("p/queue")["delivered"].as_u64() >= Some(100));
    }

    #[track_caller]
    fn expect(
        &self,
        sandbox: &Sandbox,
        runner: &Runner,
        sent: &Script,
        after: &str,
        repeats: bool,
    ) {
        runner.wait_until_drained();
        let Some(read_back) = &self.read_back else { return };
        let expected: Vec<_> = sent.0.iter().map(|body| (self.written_as)(body)).collect();
        // A rolling sink confirms events before it publishes them.
        let mut found = Vec::new();
        crate::poll(crate::PATIENCE, || {
            found = read_back(sandbox);
            (found.len() >= expected.len() && found.last() == expected.last()).then_some(())
        });
        if repeats {
            let mut seen = BTreeSet::new();
            found.retain(|body| seen.insert(body.clone()));
        }
        assert_same(&found, &expected, after);
    }
}
