use std::collections::BTreeSet;

use super::{Body, Script, WATCH_PAUSE, assert_same, check_settings, lines_in_out};
use crate::{Runner, Sandbox};

type Offer<'a> = Box<dyn FnMut(&[Body]) + 'a>;

/// A source, and how to give it events. Settings are the inside of a YAML `{...}`, without `type`.
pub struct SourceCase<'a> {
    kind: &'a str,
    settings: String,
    edited: Option<String>,
    /// `None` for a source that makes its own events.
    offer: Option<Offer<'a>>,
    reads_again: bool,
    nth_body: Option<fn(usize) -> Body>,
    script: Script,
}

impl<'a> SourceCase<'a> {
    /// `offer` puts events where the source will find them, and does not wait until it has.
    pub fn reading(kind: &'a str, settings: &str, offer: impl FnMut(&[Body]) + 'a) -> Self {
        Self { offer: Some(Box::new(offer)), ..Self::generating(kind, settings) }
    }

    /// A source that makes a hundred or more events a second by itself, no two alike.
    pub fn generating(kind: &'a str, settings: &str) -> Self {
        Self {
            kind,
            settings: settings.to_owned(),
            edited: None,
            offer: None,
            reads_again: false,
            nth_body: None,
            script: Script::default(),
        }
    }

    /// Other settings that read the same input, for the edit of the source itself.
    pub fn edited(self, settings: &str) -> Self {
        Self { edited: Some(settings.to_owned()), ..self }
    }

    /// The source finds what was offered while it was down, or was killed before it stored.
    pub fn reads_again(self) -> Self {
        Self { reads_again: true, ..self }
    }

    /// A generating source's events are these, in order, whatever happens to the runner.
    pub fn counts(self, nth_body: fn(usize) -> Body) -> Self {
        Self { nth_body: Some(nth_body), ..self }
    }

    pub fn check(mut self, sandbox: &Sandbox) {
        let (kind, settings) = (self.kind, self.settings.clone());
        let pipeline = |settings: &str, version: u32| {
            format!(
                "
                sources:
                  tested: {{type: {kind}, channels: [queue],
                    interceptors: [{{type: static, headers: {{version: {version}}}}}], {settings}}}
                channels:
                  queue: {{}}
                sinks:
                  out: {{type: file, channel: queue, path: ../out/events}}
                "
            )
        };
        let starts = |runner: &Runner| runner.status().source("p/tested")["starts"].clone();
        let command = |verb, component| sandbox.flowctl(&[verb, component]).assert_success();
        check_settings(sandbox, kind, &settings, |settings| pipeline(settings, 1));

        let runner = sandbox.start();
        self.offer(|script| script.numbered(2000));
        self.expect(sandbox, &runner, "the start");
        self.offer(Script::awkward);
        self.expect(sandbox, &runner, "binary and large bodies");

        self.offer(|script| script.numbered(2000));
        sandbox.save("p.yaml", &pipeline(&settings, 2));
        runner.reload();
        self.expect(sandbox, &runner, "an edit of its interceptors");
        assert_eq!(starts(&runner), 1, "an edit of its interceptors must not restart a source");

        if let Some(edited) = &self.edited {
            sandbox.save("p.yaml", &pipeline(edited, 2));
            runner.reload();
            self.offer(|script| script.numbered(2000));
            self.expect(sandbox, &runner, "an edit of the source");
            assert_eq!(starts(&runner), 2);
        }

        command("pause", "p/tested");
        let received = || runner.status().source("p/tested")["received"].clone();
        let before = received();
        self.offer(|script| script.numbered(100));
        std::thread::sleep(WATCH_PAUSE);
        assert_eq!(received(), before, "a paused source must take nothing");
        command("resume", "p/tested");
        self.expect(sandbox, &runner, "a pause");

        runner.stop().assert_success();
        if self.reads_again {
            self.offer(|script| script.numbered(100));
        }
        let mut runner = sandbox.start();
        self.offer(|script| script.numbered(100));
        self.expect(sandbox, &runner, "a stop and start");

        for held_in_channel in [true, !self.reads_again] {
            if held_in_channel {
                self.offer.is_some().then(|| runner.wait_until_drained());
                command("pause", "p/out");
            }
            let count = self.offer(|script| script.numbered(20_000)).max(1);
            if held_in_channel {
                runner.wait_for_status("the events to be stored", |status| {
                    status.channel("p/queue")["queued"].as_u64() >= Some(count as u64)
                });
            }
            runner.kill();
            runner = sandbox.start();
            self.expect(sandbox, &runner, "kill -9");
        }
        self.offer(|script| script.numbered(100));
        self.expect(sandbox, &runner, "a restart");

        command("pause", "p/tested");
        runner.finish();
        self.assert_arrived(&lines_in_out(sandbox), "the last stop");
    }

    /// Returns how many events it offered.
    fn offer(&mut self, bodies: impl FnOnce(&mut Script) -> &[Body]) -> usize {
        let Some(offer) = &mut self.offer else { return 0 };
        let bodies = bodies(&mut self.script);
        offer(bodies);
        bodies.len()
    }

    /// Waits for all that was offered, or for some more of what is generated.
    #[track_caller]
    fn expect(&self, sandbox: &Sandbox, runner: &Runner, after: &str) {
        let count = match self.offer {
            Some(_) => self.script.0.len(),
            None => lines_in_out(sandbox).len() + 3,
        };
        runner.wait_for_lines("out/events", count as u64);
        self.assert_arrived(&lines_in_out(sandbox), after);
    }

    #[track_caller]
    fn assert_arrived(&self, found: &[Body], after: &str) {
        if self.offer.is_some() {
            assert_same(found, &self.script.0, after);
        } else if let Some(nth_body) = self.nth_body {
            assert_same(found, &Vec::from_iter((0..found.len()).map(nth_body)), after);
        } else {
            let distinct = BTreeSet::from_iter(found).len();
            assert_eq!(distinct, found.len(), "after {after}, an event is repeated");
        }
    }
}
