//! Log files made from a seed, and what must come out of them.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use flowctl_testkit::http;
use serde_json::json;

use crate::Result;
use crate::output::Digest;

const SEED: u64 = 1;
const EVENTS_IN_A_POST: u64 = 1000;
const STATUSES: [u16; 10] = [200, 200, 200, 200, 200, 204, 301, 304, 404, 500];
const PAGES: [&str; 5] = ["api/v1/orders", "static/app.js", "search", "products/view", "login"];
const AGENTS: [&str; 3] = [
    "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) Mobile/15E148",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/126.0.0.0",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// nginx's combined format, about 193 bytes a line.
    Access,
    /// The same, with bytes that are not UTF-8, empty lines and long lines among them.
    Untidy,
    /// Java log entries, every fourth with a stack trace.
    Traces,
    /// Chinese application log lines in GBK.
    Gbk,
    /// Access lines as RFC 3164 messages, from several hosts and of several severities.
    Syslog,
    /// Access lines in HTTP requests, each with Flume's JSON array.
    Posts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recipe {
    pub content: Content,
    pub files: u64,
    pub events: u64,
}

/// A folder of generated files.
pub struct Input {
    pub recipe: Recipe,
    folder: tempfile::TempDir,
    pub bytes: u64,
    /// All events as lines of UTF-8.
    pub whole: Digest,
    /// Those with a 2xx status, those with a 3xx status, and the rest.
    pub by_status: [Digest; 3],
}

impl Input {
    pub fn generate(recipe: Recipe) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let (whole, by_status) = Default::default();
        let mut input = Self { recipe, folder, bytes: 0, whole, by_status };
        let (mut random, mut text) = (Rng::with_seed(SEED), String::new());
        let Recipe { content, files, events } = recipe;
        let mut array = Vec::new();
        for index in 0..files {
            let mut file = BufWriter::with_capacity(1 << 16, File::create(input.file(index))?);
            for number in index * events / files..(index + 1) * events / files {
                text.clear();
                let status = STATUSES[random.usize(..STATUSES.len())];
                match content {
                    Content::Access | Content::Untidy | Content::Posts => {
                        access_line(&mut text, number, status, &mut random)?;
                    }
                    Content::Syslog => {
                        write!(text, "nginx[{}]: ", random.u16(4000..4008))?;
                        access_line(&mut text, number, status, &mut random)?;
                    }
                    Content::Traces => java_entry(&mut text, number, &mut random)?,
                    Content::Gbk => chinese_line(&mut text, number, &mut random)?,
                }
                let expected = match (content, number % 10_000) {
                    (Content::Untidy, 1) => b"\xff\xfe\0 caf\xe9 \x1b[0m\r end\n",
                    (Content::Untidy, 2) => &b"\n"[..],
                    (Content::Untidy, 3) => {
                        text.insert_str(0, &"x".repeat(random.usize(..500_000)));
                        text.as_bytes()
                    }
                    _ => text.as_bytes(),
                };
                let stored = match content {
                    Content::Gbk => encoding_rs::GBK.encode(&text).0,
                    Content::Syslog => syslog_message(&text, number, status, &mut random).into(),
                    Content::Posts => {
                        let is_last = number + 1 == events;
                        let is_full = (number + 1).is_multiple_of(EVENTS_IN_A_POST);
                        add_to_post(&mut array, &text, is_last || is_full)?.into()
                    }
                    _ => expected.into(),
                };
                file.write_all(&stored)?;
                input.bytes += stored.len() as u64;
                input.whole.add(expected);
                input.by_status[usize::from(status / 100 - 2).min(2)].add(expected);
            }
            file.flush()?;
        }
        Ok(input)
    }

    pub fn file(&self, index: u64) -> PathBuf {
        self.folder.path().join(format!("{index}.log"))
    }

    /// Gives a run its own names for the files, which it may rename or delete.
    pub fn link_into(&self, folder: &Path) -> Result<()> {
        for index in 0..self.recipe.files {
            fs::hard_link(self.file(index), folder.join(format!("{index}.log")))?;
        }
        Ok(())
    }
}

pub fn access_line(line: &mut String, number: u64, status: u16, random: &mut Rng) -> Result<()> {
    let [a, b, c, d] = random.u32(..).to_le_bytes();
    let (minute, second) = (number / 60_000 % 60, number / 1000 % 60);
    let (page, referrer) = (PAGES[random.usize(..5)], PAGES[random.usize(..5)]);
    let (size, agent) = (random.u32(..50_000), AGENTS[random.usize(..3)]);
    Ok(writeln!(
        line,
        "{a}.{b}.{c}.{d} - - [14/Mar/2026:09:{minute:02}:{second:02} +0000] \
         \"GET /{page}?id={number} HTTP/1.1\" {status} {size} \
         \"https://example.com/{referrer}\" \"{agent}\""
    )?)
}

fn syslog_message(content: &str, number: u64, status: u16, random: &mut Rng) -> Vec<u8> {
    let priority = if status < 400 { 134 } else { 131 };
    let (minute, second, host) = (number / 60_000 % 60, number / 1000 % 60, random.u8(..16));
    format!("<{priority}>Mar 14 09:{minute:02}:{second:02} web{host:02} {content}").into()
}

/// Adds an event to `array`. If that ends it, returns the request, and otherwise nothing.
fn add_to_post(array: &mut Vec<u8>, line: &str, ends: bool) -> Result<Vec<u8>> {
    array.push(if array.is_empty() { b'[' } else { b',' });
    let event = json!({"headers": {"app": "shop"}, "body": line.trim_end()});
    serde_json::to_writer(&mut *array, &event)?;
    if !ends {
        return Ok(Vec::new());
    }
    array.push(b']');
    Ok(http::post("Content-Type: application/json\r\n", &std::mem::take(array)))
}

fn java_entry(entry: &mut String, number: u64, random: &mut Rng) -> Result<()> {
    let (worker, customer) = (random.u8(..16), random.u32(..));
    writeln!(
        entry,
        "2026-03-14 09:26:53.589 WARN [worker-{worker}] com.example.shop.OrderService - \
         order {number} of customer {customer} was not settled"
    )?;
    if number.is_multiple_of(4) {
        writeln!(entry, "java.lang.IllegalStateException: the payment timed out")?;
        for line in std::iter::repeat_with(|| random.u16(1..900)).take(4) {
            writeln!(entry, "\tat com.example.shop.Payments.charge(Payments.java:{line})")?;
        }
    }
    Ok(())
}

fn chinese_line(line: &mut String, number: u64, random: &mut Rng) -> Result<()> {
    let (worker, customer, millis) = (random.u8(..16), random.u32(..), random.u16(..900));
    Ok(writeln!(
        line,
        "2026-03-14 09:26:53.589 INFO [worker-{worker}] com.example.shop.OrderService - \
         用户 {customer} 的订单 {number} 已经支付成功，仓库正在准备发货，\
         收货地址为北京市海淀区，处理耗时 {millis} 毫秒"
    )?)
}
