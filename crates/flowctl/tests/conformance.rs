//! Every built-in source and sink, through the suite that outside plugins use too.
#![allow(clippy::unwrap_used)]

use std::fs::File;
use std::io::Write;

use flowctl_codec::Printable;
use flowctl_testkit::avro::{Client, Collector, Event, append_batch};
use flowctl_testkit::conformance::{SinkCase, SourceCase, as_lines, send_lines};
use flowctl_testkit::{Sandbox, connect, free_address, http, sandbox};
use rustix::fs::{CWD, Mode, mkfifoat};

/// Makes a module with a test for each plugin of a kind, and one that fails if any is left out.
macro_rules! cover {
    ($kind:ident: $($plugin:ident => $case:expr,)*) => {
        mod $kind {
            use super::*;

            $(#[test]
            fn $plugin() {
                let (sandbox, case): (_, fn(&str, &Sandbox)) = (sandbox!(), $case);
                case(stringify!($plugin), &sandbox);
            })*

            #[test]
            fn none_is_left_out() {
                let mut uncovered = flowctl::builtin_plugins().$kind;
                uncovered.retain(|name, _| ![$(stringify!($plugin)),*].contains(name));
                assert!(uncovered.is_empty(), "add a case for {:?}", uncovered.keys());
            }
        }
    };
}

cover! { sources:
    avro => |kind, sandbox| {
        let (address, mut open) = (free_address(), Vec::new());
        let offer = |bodies: &[Vec<u8>]| {
            let mut client = Client::connect(address);
            client.send(&append_batch(&Vec::from_iter(bodies.iter().cloned().map(Event::new))));
            open.push(client);
        };
        let settings = format!("listen: '{address}'");
        SourceCase::reading(kind, &settings, offer)
            .edited(&format!("{settings}, max_request_size: 8MiB"))
            .check(sandbox);
    },
    exec => |kind, sandbox| {
        let path = sandbox.path("in/pipe");
        mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR).unwrap();
        let mut pipe = File::options().read(true).write(true).open(path).unwrap();
        let settings = "command: [cat, ../in/pipe]";
        SourceCase::reading(kind, settings, |bodies| pipe.write_all(&as_lines(bodies)).unwrap())
            .edited(&format!("{settings}, restart: always"))
            .check(sandbox);
    },
    generator => |kind, sandbox| {
        SourceCase::generating(kind, "rate: 200")
            .edited("rate: 300")
            .counts(|number| number.to_string().into())
            .check(sandbox);
    },
    http => |kind, sandbox| {
        let address = free_address();
        let settings = format!("listen: '{address}', format: lines");
        // It does not wait for the answer, which a paused source withholds.
        let mut senders = Vec::new();
        let offer = |bodies: &[_]| {
            let mut sender = connect(address);
            sender.write_all(&http::post("", &as_lines(bodies))).unwrap();
            senders.push(sender);
        };
        SourceCase::reading(kind, &settings, offer)
            .edited(&format!("{settings}, max_request_size: 2MiB"))
            .check(sandbox);
    },
    netcat => |kind, sandbox| {
        let address = free_address();
        let settings = format!("listen: '{address}'");
        SourceCase::reading(kind, &settings, |bodies| send_lines(address, bodies))
            .edited(&format!("{settings}, max_line_size: 2MiB"))
            .check(sandbox);
    },
    spooldir => |kind, sandbox| {
        let mut files = 0..;
        let offer = |bodies: &[_]| {
            let name = format!("in/{:03}.log", files.next().unwrap());
            std::fs::rename(sandbox.write("next", as_lines(bodies)), sandbox.path(name)).unwrap();
        };
        SourceCase::reading(kind, "directory: ../in", offer)
            .edited("directory: ../in, when_done: delete")
            .reads_again()
            .check(sandbox);
    },
    syslog => |kind, sandbox| {
        let address = free_address();
        let settings = format!("listen: '{address}'");
        let offer = |bodies: &[Vec<u8>]| {
            let message = |body: &Vec<u8>| [b"<13>Oct 11 22:14:15 box ", &body[..]].concat();
            send_lines(address, &Vec::from_iter(bodies.iter().map(message)));
        };
        SourceCase::reading(kind, &settings, offer)
            .edited(&format!("{settings}, time_zone: Asia/Shanghai"))
            .check(sandbox);
    },
    taildir => |kind, sandbox| {
        let offer = |bodies: &[_]| drop(sandbox.append("in/app.log", as_lines(bodies)));
        SourceCase::reading(kind, "paths: [../in/app.log]", offer)
            .edited("paths: ['../in/*.log']")
            .reads_again()
            .check(sandbox);
    },
}

cover! { sinks:
    avro => |kind, sandbox| {
        let address = free_address();
        let collector = Collector::start(address, |_, _| true);
        SinkCase::new(kind, &format!("address: '{address}'"))
            .edited(&format!("address: '{address}', batch_size: 300"))
            .read_back_with(|_| collector.events().into_iter().map(|it| it.body).collect())
            .check(sandbox);
    },
    discard => |kind, sandbox| SinkCase::new(kind, "").keeps_nothing().check(sandbox),
    exec => |kind, sandbox| {
        let settings = "command: [sh, -c, 'cat > ../out/$(date +%s%N)']";
        SinkCase::new(kind, settings).edited(&format!("{settings}, timeout: 50s")).check(sandbox);
    },
    file => |kind, sandbox| {
        SinkCase::new(kind, "path: ../out/a.log")
            .edited("path: ../out/b.log")
            .exactly_once()
            .check(sandbox);
    },
    file_roll => |kind, sandbox| {
        SinkCase::new(kind, "directory: ../out, roll: {interval: 100ms}")
            .edited("directory: ../out, roll: {interval: 200ms}")
            .exactly_once()
            .check(sandbox);
    },
    http => |kind, sandbox| {
        let server = http::Server::start(|_| 200.into());
        let settings = format!("url: 'http://{}/'", server.address);
        SinkCase::new(kind, &settings)
            .edited(&format!("{settings}, batch_size: 500"))
            .read_back_with(|_| server.accepted_lines())
            .check(sandbox);
    },
    logger => |kind, sandbox| {
        SinkCase::new(kind, "format: text")
            .edited("format: '%{body}'")
            .written_as(|body| Printable(body).to_string().into())
            .check(sandbox);
    },
}
