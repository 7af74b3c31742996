//! Takes a batch through the script, and goes on after each event that fails.

use flowctl_event::{Batch, Column, ColumnBuilder, HeaderName, Span};
use flowctl_plugin::settings::Size;
use flowctl_plugin::{CancelFlag, Intercepted, Interceptor, OnInvalid, Rejection};
use parking_lot::Mutex;

use crate::machine::{Machine, Program};
use crate::wire::{Output, Reader};

/// What a script may make of one batch. Each header takes room in every row, set or not.
const MAX_RESULT_SIZE: Size = Size::mib(256);
const MAX_HEADER_NAMES: usize = 1024;

pub struct Runner {
    program: Program,
    on_invalid: OnInvalid,
    /// Started at the first event, and again after it ran out of memory.
    machine: Mutex<Option<Machine>>,
}

impl Runner {
    pub fn new(program: Program, on_invalid: OnInvalid) -> Self {
        Self { program, on_invalid, machine: Mutex::default() }
    }
}

impl Interceptor for Runner {
    fn intercept(&self, input: &Batch) -> Intercepted {
        self.intercept_until(input, &CancelFlag::default())
    }

    fn may_block(&self) -> bool {
        true
    }

    fn intercept_until(&self, input: &Batch, cancel: &CancelFlag) -> Intercepted {
        let mut slot = self.machine.lock();
        let mut results = Results::new(input, self);
        while results.next < input.len() && !cancel.is_cancelled() {
            let fresh = slot.is_none();
            let machine =
                match slot.take().map_or_else(|| Machine::start(&self.program, cancel), Ok) {
                    Ok(machine) => slot.insert(machine),
                    Err(_) if cancel.is_cancelled() => break,
                    Err(failure) => {
                        results.fail(failure.message);
                        continue;
                    }
                };
            let mut output = Output::default();
            let outcome = machine.run(input, results.next, &mut output, cancel);
            results.read(&output);
            match outcome.map_err(|error| self.program.failure(error)) {
                Err(_) if cancel.is_cancelled() || results.next == input.len() => break,
                Err(failure) if failure.out_of_memory => {
                    *slot = None;
                    // What earlier events left behind is not this one's fault: it gets another try.
                    if fresh && output.events.is_empty() {
                        results.fail(failure.message);
                    }
                }
                Err(failure) => results.fail(failure.message),
                Ok(()) => {}
            }
        }
        results.finish()
    }
}

struct Results<'a> {
    input: &'a Batch,
    runner: &'a Runner,
    /// The first input row that has no outcome yet.
    next: usize,
    /// The input row that each new event came from.
    parents: Vec<u32>,
    data: Vec<u8>,
    spans: Vec<Span>,
    headers: Vec<(HeaderName, ColumnBuilder)>,
    header_bytes: usize,
    rejected: Vec<Rejection>,
    added: u64,
}

impl<'a> Results<'a> {
    fn new(input: &'a Batch, runner: &'a Runner) -> Self {
        Self {
            input,
            runner,
            next: 0,
            parents: Vec::with_capacity(input.len()),
            data: Vec::with_capacity(input.body_bytes() + input.len()),
            spans: Vec::with_capacity(input.len()),
            headers: Vec::new(),
            header_bytes: 0,
            rejected: Vec::new(),
            added: 0,
        }
    }

    fn read(&mut self, Output { events, names: known }: &Output) {
        let mut output = Reader(events);
        while !output.0.is_empty() {
            let (rows, bytes, names) = (self.spans.len(), self.data.len(), self.headers.len());
            let count = output.number();
            let mut outcome = Ok(());
            for _ in 0..count {
                self.push(output.body().unwrap_or(self.input.body(self.next)));
                outcome = outcome.and_then(|()| self.check_size());
                while let Some((name, value)) = output.header() {
                    outcome =
                        outcome.and_then(|()| self.accept_header(known[name].as_deref(), value));
                }
            }
            if let Err(cause) = outcome {
                self.parents.truncate(rows);
                self.spans.truncate(rows);
                self.data.truncate(bytes);
                self.headers.truncate(names);
                self.headers.iter_mut().for_each(|(_, column)| column.resize(rows));
                self.fail(format!("{}: {cause}", self.runner.program.name));
            } else {
                self.added += count.saturating_sub(1) as u64;
                self.next += 1;
            }
        }
    }

    fn push(&mut self, body: &[u8]) {
        self.parents.push(self.next as u32);
        self.spans.push(Span::append(&mut self.data, body));
        // Bodies that lie as lines are written out in one piece.
        self.data.push(b'\n');
    }

    /// Sets a header that the script gave.
    fn accept_header(&mut self, name: Option<&str>, value: &[u8]) -> Result<(), String> {
        let known = self.headers.len();
        self.set_header(name.ok_or("a header's name is not UTF-8")?, value);
        if self.headers.len() > known.max(MAX_HEADER_NAMES) {
            return Err(format!("over {MAX_HEADER_NAMES} different header names in one batch"));
        }
        self.check_size()
    }

    fn set_header(&mut self, name: &str, value: &[u8]) {
        let index = self.headers.iter().position(|(known, _)| **known == *name);
        let index = index.unwrap_or_else(|| {
            self.headers.push((name.into(), ColumnBuilder::default()));
            self.headers.len() - 1
        });
        self.header_bytes += value.len();
        let column = &mut self.headers[index].1;
        column.resize(self.spans.len() - 1);
        column.push(Some(value));
    }

    fn check_size(&self) -> Result<(), String> {
        let spans = (2 + self.headers.len()) * size_of_val(self.spans.as_slice());
        if self.data.len() + self.header_bytes + spans > MAX_RESULT_SIZE.0 as usize {
            return Err(format!("the script made over {MAX_RESULT_SIZE} of one batch"));
        }
        Ok(())
    }

    /// Applies `on_invalid` to the next event.
    fn fail(&mut self, reason: String) {
        let (input, row) = (self.input, self.next);
        match self.runner.on_invalid {
            OnInvalid::DeadLetter => self.rejected.push(Rejection::new(row, reason)),
            OnInvalid::Keep => {
                self.push(input.body(row));
                input.headers_of(row).for_each(|(name, value)| self.set_header(name, value));
            }
            OnInvalid::Drop => {}
        }
        self.next += 1;
    }

    fn finish(mut self) -> Intercepted {
        let unreached = Rejection::new(0, "the runner stopped before the script got to this event");
        let rows = self.next as u32..self.input.len() as u32;
        self.rejected.extend(rows.map(|row| Rejection { row, ..unreached.clone() }));

        let mut bare = self.input.clone();
        bare.retain_headers(|_| false);
        self.data.shrink_to_fit();
        let mut batch = bare.select(&self.parents).with_bodies(self.data.into(), self.spans);
        self.headers.sort_by(|(a, _), (b, _)| a.cmp(b));
        for (name, mut column) in self.headers {
            column.resize(batch.len());
            batch.set_header(name, folded(column.finish(), batch.len()));
        }
        Intercepted { batch, rejected: self.rejected, added: self.added }
    }
}

/// A header that all rows share is cheaper to store, route and render as one value.
fn folded(column: Column, rows: usize) -> Column {
    match (rows > 0).then(|| column.get(0)).flatten() {
        Some(first) if (1..rows).all(|row| column.get(row) == Some(first)) => {
            Column::constant(first.to_vec())
        }
        _ => column,
    }
}
