//! A real Flume 1.11 agent. It needs Java, and Maven the first time.
//!
//! ```ignore
//! let flume = Flume::new(&sandbox, "a1", properties).listening_on([address]);
//! let agent = flume.start();
//! agent.wait_until("the lines", || count_lines(&read_folder(&sandbox, "out/flume")) == 10);
//! agent.kill();
//! let agent = flume.start();
//! ```

mod jars;

use std::fs::File;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::sandbox::ending;
use crate::{OrPanic, PATIENCE, Process, Sandbox, Signal, dedent, poll, wait_for};

const QUICK_START: &str = "-Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1";
const FULL_SPEED: &str = "-Xms512m -Xmx512m -Xmn256m -XX:+UseParallelGC -XX:-StackTraceInThrowable";

/// How to start an agent, any number of times. It runs in the sandbox, which is also its home, so
/// the properties can say `in/` and `out/`.
#[derive(Clone)]
pub struct Flume {
    sandbox: Sandbox,
    name: String,
    properties: String,
    addresses: Vec<SocketAddr>,
    jvm_flags: &'static str,
}

impl Flume {
    /// The agent called `name` in `properties`, which are dedented.
    pub fn new(sandbox: &Sandbox, name: &str, properties: &str) -> Self {
        Self {
            sandbox: sandbox.clone(),
            name: name.to_owned(),
            properties: dedent(properties),
            addresses: Vec::new(),
            jvm_flags: QUICK_START,
        }
    }

    /// Makes [`Self::start`] wait until these TCP ports are open too.
    pub fn listening_on(self, addresses: impl IntoIterator<Item = SocketAddr>) -> Self {
        Self { addresses: addresses.into_iter().collect(), ..self }
    }

    /// Tunes the JVM for throughput, and not for a quick start.
    pub fn at_full_speed(self) -> Self {
        Self { jvm_flags: FULL_SPEED, ..self }
    }

    /// Starts the agent, and waits until it has begun to start its sources and its ports are open.
    #[track_caller]
    pub fn start(&self) -> Agent {
        let agent = self.spawn();
        // An agent that only drains a channel has no source.
        let has_sources = self.properties.contains(&format!("{}.sources.", self.name));
        agent.wait_for_log(if has_sources { "Starting Source" } else { "Starting Sink" });
        for address in &self.addresses {
            agent.wait_until(&format!("port {address}"), || TcpStream::connect(address).is_ok());
        }
        agent
    }

    #[track_caller]
    fn spawn(&self) -> Agent {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let stem = format!("flume-{}", STARTED.fetch_add(1, Ordering::Relaxed));
        let properties = self.sandbox.write(format!("{stem}.properties"), &self.properties);
        let log_path = self.sandbox.path(format!("{stem}.log"));
        let log = File::create(&log_path).or_panic("capture Flume's log");
        let mut java = Command::new("java");
        java.args(self.jvm_flags.split(' '))
            .args(["-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true", "-Dfile.encoding=UTF-8"])
            .arg(format!("-Duser.home={}", self.sandbox.root().display()))
            .arg("-cp")
            .arg(jars::folder().join("*"))
            .args(["org.apache.flume.node.Application", "--no-reload-conf", "-n", &self.name, "-f"])
            .arg(properties)
            .current_dir(self.sandbox.root())
            .stdin(Stdio::null())
            .stdout(log.try_clone().or_panic("capture Flume's log"))
            .stderr(log);
        let child = java.spawn().or_panic("start java");
        Agent { sandbox: self.sandbox.clone(), child, log_path }
    }
}

/// A running agent, killed when dropped. If that is because of a panic, its log is printed.
pub struct Agent {
    sandbox: Sandbox,
    child: Child,
    log_path: PathBuf,
}

impl Agent {
    pub fn process(&self) -> Process {
        Process(self.child.id())
    }

    pub fn log(&self) -> String {
        self.sandbox.text(&self.log_path)
    }

    /// Fails at once if the agent exits, as it does on an unknown `type`.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let outcome = poll(PATIENCE, || {
            let alive = self.process().is_alive();
            condition().then_some(true).or((!alive).then_some(false))
        });
        assert!(outcome.is_some(), "gave up after {PATIENCE:?} waiting for {what}");
        assert!(outcome == Some(true), "Flume exited while the test waited for {what}");
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        self.wait_until(&format!("{text:?} in Flume's log"), || self.log().contains(text));
    }

    /// Sends SIGTERM, and waits for the exit. Each Avro source takes 4 s to stop.
    #[track_caller]
    pub fn stop(mut self) {
        self.process().signal(Signal::TERM);
        wait_for("Flume to exit", PATIENCE, || self.child.try_wait().ok()?);
    }

    /// `kill -9`.
    pub fn kill(self) {}
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- Flume's log\n{}", ending(&self.log()));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What a `file_roll` sink has written to a folder, oldest file first. The folder must exist
/// before the agent starts, and the sink should have `sink.rollInterval = 0`.
pub fn read_folder(sandbox: &Sandbox, folder: &str) -> Vec<u8> {
    sandbox.files(folder).iter().map(|path| sandbox.read(path)).collect::<Vec<_>>().concat()
}
