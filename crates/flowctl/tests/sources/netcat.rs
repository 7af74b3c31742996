use std::io::Read;
use std::net::Shutdown;

use flowctl_testkit::{connect, free_address};

use super::*;

#[test]
fn lines_are_decoded_joined_and_each_answered() {
    let address = free_address();
    let settings = r"ack: true, encoding: gbk, multiline: {start: '^\S', timeout: 50ms}";
    let sandbox =
        with_source(&format!("type: netcat, listen: '{address}', {settings}"), "", "json");
    let runner = sandbox.start();
    let mut connection = connect(address);
    connection.write_all(b"\xd6\xd0\r\n trace\r\n").unwrap();
    let mut answers = [0; 6];
    connection.read_exact(&mut answers).unwrap();
    connection.write_all(b"unterminated").unwrap();
    connection.shutdown(Shutdown::Write).unwrap();
    let mut answers = answers.to_vec();
    connection.read_to_end(&mut answers).unwrap();
    assert_eq!(answers, b"OK\nOK\nOK\n");
    runner.finish();
    assert_eq!(bodies(&sandbox), ["中\n trace", "unterminated"]);
}
