//! rsyslog, with the fastest settings found for each workload.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command};

use flowctl_testkit::{Finished, Process, Sandbox};

use crate::Result;
use crate::input::Content;
use crate::workloads::{Reader, Workload};

/// What each output file buffers, and flushes only by a timer once the input has ended.
pub const BUFFER_BYTES: u64 = 256 << 10;

pub struct Rsyslog(PathBuf);

/// Killed when dropped.
pub struct Daemon(Child);

impl Rsyslog {
    pub fn find() -> Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
        let found = folders.map(|folder| folder.join("rsyslogd")).find(|path| path.exists());
        Ok(Self(found.ok_or("rsyslogd is not installed: install rsyslog, or pass --no-peers")?))
    }

    pub fn version(&self) -> String {
        let banner = Finished::of(Command::new(&self.0).arg("-v")).stdout;
        banner.split_whitespace().nth(1).unwrap_or_default().to_owned()
    }

    pub fn start(
        &self,
        workload: &Workload,
        sandbox: &Sandbox,
        address: SocketAddr,
    ) -> Result<Daemon> {
        let settings = sandbox.write("rsyslog.conf", settings(workload, sandbox, address));
        Ok(Daemon(Command::new(&self.0).args(["-n", "-iNONE", "-f"]).arg(settings).spawn()?))
    }
}

impl Daemon {
    pub fn process(&self) -> Process {
        Process(self.0.id())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn settings(workload: &Workload, sandbox: &Sandbox, address: SocketAddr) -> String {
    let (root, host, port) = (sandbox.root().display(), address.ip(), address.port());
    let (module, input) = match workload.reader {
        // A line that starts with a digit would be taken for a length.
        Reader::Tcp => (
            "imptcp",
            format!(r#"address="{host}" port="{port}" supportOctetCountedFraming="off""#),
        ),
        Reader::Files(_) => ("imfile", format!(r#"file="{root}/in/0.log" tag="bench""#)),
    };
    let queue = match (workload.reader, workload.channel) {
        (_, "file") => {
            r#"queue.type="Disk" queue.filename="queue" queue.maxFileSize="64m"
               queue.size="100000000" queue.dequeueBatchSize="4096""#
        }
        (Reader::Tcp, _) => {
            r#"queue.type="FixedArray" queue.size="250000" queue.dequeueBatchSize="4096""#
        }
        (Reader::Files(_), _) => r#"queue.type="Direct""#,
    };
    let [first, second, third] = [0, 1, 2].map(|n| {
        format!(
            r#"action(type="omfile" file="{root}/out/{n}.log" template="line"
                      asyncWriting="on" flushOnTXEnd="off" ioBufferSize="{BUFFER_BYTES}")"#
        )
    });
    let actions = if workload.routed {
        format!(
            r#"set $.class = re_extract($rawmsg, '" ([0-9])[0-9]{{2}} ', 0, 1, "");
               if $.class == "2" then {{ {first} }}
               else if $.class == "3" then {{ {second} }} else {{ {third} }}"#
        )
    } else {
        first
    };
    let fields = if workload.content == Content::Syslog { "%syslogtag%%msg%" } else { "%rawmsg%" };
    format!(
        r#"global(workDirectory="{root}")
           module(load="{module}")
           template(name="line" type="string" string="{fields}\n")
           ruleset(name="bench" {queue}) {{ {actions} }}
           input(type="{module}" ruleset="bench" {input})
        "#
    )
}
