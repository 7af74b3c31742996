//! One sandboxed interpreter with the user's script loaded.

use std::io::Read;
use std::sync::Arc;

use flowctl_event::Batch;
use flowctl_plugin::CancelFlag;
use flowctl_plugin::settings::{Duration, Size};
use mlua::chunk::{ChunkMode, Compiler};
use mlua::{Buffer, Error, Function, Lua, LuaOptions, StdLib, Table, Value};

use crate::deadline::Deadline;
use crate::failure::{Failure, OWN_CHUNK};
use crate::json;
use crate::wire::{self, Output};

/// A compiled script and its limits.
pub struct Program {
    pub name: String,
    bytecode: Vec<u8>,
    timeout: Duration,
    max_memory: Size,
}

impl Program {
    pub fn compile(
        name: String,
        source: &[u8],
        timeout: Duration,
        max_memory: Size,
    ) -> Result<Self, Failure> {
        let source = source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(source);
        if source.contains(&0) {
            return Err(Failure::new(format!("{name} has a NUL byte; save it as UTF-8")));
        }
        match Compiler::new().compile(source) {
            Ok(bytecode) => Ok(Self { name, bytecode, timeout, max_memory }),
            Err(Error::SyntaxError { message, .. }) => {
                Err(Failure::new(format!("{name}:{}", message.trim_start_matches(':'))))
            }
            Err(error) => Err(Failure::describe(&error, &name, max_memory)),
        }
    }

    pub fn failure(&self, error: Error) -> Failure {
        Failure::describe(&error, &self.name, self.max_memory)
    }
}

pub struct Machine {
    process: Function,
    driver: Function,
    output: Function,
    /// How many events the driver has finished in this call, and the length of their output.
    progress: Buffer,
    deadline: Arc<Deadline>,
    lua: Lua,
}

impl Machine {
    /// Runs the script's top level.
    pub fn start(program: &Program, cancel: &CancelFlag) -> Result<Self, Failure> {
        Self::load(program, cancel).map_err(|error| program.failure(error))
    }

    fn load(program: &Program, cancel: &CancelFlag) -> mlua::Result<Self> {
        let libraries = StdLib::STRING | StdLib::TABLE | StdLib::MATH | StdLib::UTF8;
        let libraries = libraries | StdLib::BIT | StdLib::BUFFER | StdLib::OS;
        let lua = Lua::new_with(libraries, LuaOptions::default())?;
        let progress = lua.create_buffer([0; 8])?;
        let deadline = Deadline::install(&lua, progress.clone(), program.timeout);
        let max_memory = program.max_memory.0 as usize;
        let own = |source: &'static str| {
            let compiler = Compiler::new().set_optimization_level(2);
            lua.load(source).set_name(format!("={OWN_CHUNK}")).set_compiler(compiler)
        };

        lua.globals().set("json", json::library(&lua, deadline.clone(), max_memory)?)?;
        own(include_str!("sandbox.luau")).exec()?;
        lua.sandbox(true)?;
        let (driver, output) = own(include_str!("driver.luau")).call((&progress, Value::NULL))?;

        lua.set_memory_limit(max_memory)?;
        let script = lua.load(&program.bytecode).set_name(format!("={}", program.name));
        let script = script.set_mode(ChunkMode::Binary);
        let process = match (
            deadline.enforce(cancel, || script.call(()))?,
            lua.globals().raw_get("process")?,
        ) {
            (Value::Function(process), _) | (_, Value::Function(process)) => process,
            _ => return Err(Error::runtime("the script must define `function process(event)`")),
        };
        Ok(Self { process, driver, output, progress, deadline, lua })
    }

    /// Runs the script over some events from row `first` on, and puts their results in `output`.
    /// A failure is that of the event after the last result.
    pub fn run(
        &self,
        batch: &Batch,
        first: usize,
        output: &mut Output,
        cancel: &CancelFlag,
    ) -> mlua::Result<()> {
        self.progress.write_bytes(0, &[0; 8]);
        let input = self.lua.create_buffer(wire::pack(batch, first))?;
        let names =
            self.lua.create_sequence_from(batch.headers().iter().map(|(name, _)| &**name))?;
        let outcome =
            self.deadline.enforce(cancel, || self.driver.call((&self.process, input, &names)));

        // The results are due even if the script has since used up its memory.
        let limit = self.lua.set_memory_limit(0)?;
        let copied = self.copy_output(&names).map(|copy| *output = copy);
        self.lua.set_memory_limit(limit)?;
        copied.and(outcome)
    }

    fn copy_output(&self, names: &Table) -> mlua::Result<Output> {
        let mut events = vec![0; u32::from_le_bytes(self.progress.read_bytes(4)) as usize];
        self.output.call::<Buffer>(())?.cursor().read_exact(&mut events)?;
        Ok(Output { events, names: names.sequence_values().map(Result::ok).collect() })
    }
}
