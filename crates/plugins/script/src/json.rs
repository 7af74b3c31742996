//! The script's `json` library. Decoding and then encoding changes no integer, `null` or empty
//! array, although Luau has only doubles, `nil` and tables.

use std::io::Write;
use std::sync::Arc;

use mlua::{
    Error, Lua, LuaString, MetaMethod, Result, Table, UserData, UserDataMethods, UserDataRef, Value,
};
use serde::de::IgnoredAny;

use crate::deadline::Deadline;

const MAX_DEPTH: usize = 128;
/// Doubles hold every integer below this, and not all above.
const EXACT_LIMIT: f64 = (1u64 << 53) as f64;
const VALUES_PER_TIME_CHECK: u32 = 1024;

/// A number that a double cannot hold, as it was written.
struct Exact(String);

impl UserData for Exact {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_meta_method(MetaMethod::ToString, |_, this, ()| Ok(this.0.clone()));
        methods.add_meta_method(MetaMethod::Eq, |_, this, other: UserDataRef<Self>| {
            Ok(this.0 == other.0)
        });
        methods.add_meta_function(MetaMethod::Concat, |lua, (left, right): (Value, Value)| {
            let bytes = |value: Value| match value {
                Value::String(text) => Ok(text.as_bytes().to_vec()),
                other => other.to_string().map(String::into_bytes),
            };
            lua.create_string([bytes(left)?, bytes(right)?].concat())
        });
    }
}

#[derive(Clone)]
struct Library {
    /// The metatable that marks a table as an array, even when it is empty.
    array: Table,
    deadline: Arc<Deadline>,
    max_bytes: usize,
}

pub fn library(lua: &Lua, deadline: Arc<Deadline>, max_bytes: usize) -> Result<Table> {
    let library = Library { array: lua.create_table()?, deadline, max_bytes };
    library.array.set_readonly(true);
    let json = lua.create_table()?;
    json.set("null", Value::NULL)?;

    let shared = library.clone();
    let decode = move |lua: &Lua, text: LuaString| {
        let invalid =
            |cause: &dyn std::fmt::Display| Error::runtime(format!("invalid JSON: {cause}"));
        let bytes = text.as_bytes();
        let text = str::from_utf8(&bytes).map_err(|error| invalid(&error))?;
        let rest = text.trim_start_matches('\u{feff}');
        serde_json::from_str::<IgnoredAny>(rest).map_err(|error| invalid(&error))?;
        Decoder { lua, library: &shared, rest, values: 0 }.value(0)
    };
    json.set("decode", lua.create_function(decode)?)?;

    let shared = library.clone();
    let encode = move |lua: &Lua, value: Value| {
        let mut encoder = Encoder { library: &shared, out: Vec::with_capacity(256), values: 0 };
        encoder.value(&value, 0)?;
        lua.create_string(encoder.out)
    };
    json.set("encode", lua.create_function(encode)?)?;

    let array = move |lua: &Lua, table: Option<Table>| {
        let table = table.map_or_else(|| lua.create_table(), Ok)?;
        table.set_metatable(Some(library.array.clone()))?;
        Ok(table)
    };
    json.set("array", lua.create_function(array)?)?;
    Ok(json)
}

impl Library {
    /// Called for each value, since the interpreter cannot interrupt Rust.
    fn step(&self, values: &mut u32, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(Error::runtime(format!("JSON can nest at most {MAX_DEPTH} deep")));
        }
        *values += 1;
        if values.is_multiple_of(VALUES_PER_TIME_CHECK) { self.deadline.check() } else { Ok(()) }
    }
}

/// Walks text that is known to be JSON. A serde visitor would not see how a number is written.
struct Decoder<'a> {
    lua: &'a Lua,
    library: &'a Library,
    rest: &'a str,
    values: u32,
}

impl<'a> Decoder<'a> {
    fn value(&mut self, depth: usize) -> Result<Value> {
        self.library.step(&mut self.values, depth)?;
        if self.eat('{') {
            let object = self.lua.create_table()?;
            while !self.eat('}') {
                object.raw_set(self.string()?, self.value(depth + 1)?)?;
            }
            return Ok(Value::Table(object));
        }
        if self.eat('[') {
            let array = self.lua.create_table()?;
            while !self.eat(']') {
                array.raw_push(self.value(depth + 1)?)?;
            }
            array.set_metatable(Some(self.library.array.clone()))?;
            return Ok(Value::Table(array));
        }
        if self.rest.starts_with('"') {
            return self.string().map(Value::String);
        }
        let ends = |byte: u8| byte <= b' ' || b",]}".contains(&byte);
        Ok(match self.take(self.rest.bytes().position(ends).unwrap_or(self.rest.len())) {
            "null" => Value::NULL,
            "true" => Value::Boolean(true),
            "false" => Value::Boolean(false),
            written => match written.parse::<f64>() {
                Ok(number) if number.abs() < EXACT_LIMIT => Value::Number(number),
                Ok(number) if number.is_finite() && written.contains(['.', 'e', 'E']) => {
                    Value::Number(number)
                }
                _ => Value::UserData(self.lua.create_userdata(Exact(written.to_owned()))?),
            },
        })
    }

    fn string(&mut self) -> Result<LuaString> {
        let (mut end, mut escaped) = (1, false);
        while let Some(&byte) = self.rest.as_bytes().get(end).filter(|&&byte| byte != b'"') {
            escaped |= byte == b'\\';
            end += if byte == b'\\' { 2 } else { 1 };
        }
        let quoted = self.take(end + 1);
        if !escaped {
            return self.lua.create_string(&quoted[1..end]);
        }
        let text = serde_json::from_str::<String>(quoted);
        self.lua
            .create_string(text.map_err(|error| Error::runtime(format!("invalid JSON: {error}")))?)
    }

    /// Passes over separators, and then over `mark` if it comes next.
    fn eat(&mut self, mark: char) -> bool {
        self.rest = self.rest.trim_start_matches(|c| c <= ' ' || c == ',' || c == ':');
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }
}

struct Encoder<'a> {
    library: &'a Library,
    out: Vec<u8>,
    values: u32,
}

fn unwritable(what: &str) -> Error {
    Error::runtime(format!("cannot write {what} as JSON"))
}

impl Encoder<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        self.library.step(&mut self.values, depth)?;
        if self.out.len() > self.library.max_bytes {
            return Err(Error::MemoryError(String::new()));
        }
        let out = &mut self.out;
        match value {
            Value::Nil | Value::LightUserData(_) => out.extend_from_slice(b"null"),
            Value::Boolean(value) => write!(out, "{value}")?,
            Value::Integer(value) => write!(out, "{value}")?,
            Value::Number(value) if !value.is_finite() => {
                return Err(unwritable(&value.to_string()));
            }
            Value::Number(value) => serde_json::to_writer(out, value).map_err(Error::runtime)?,
            Value::String(text) => {
                let text = text.to_str().map_err(|_| unwritable("a string that is not UTF-8"))?;
                serde_json::to_writer(out, &*text).map_err(Error::runtime)?;
            }
            Value::UserData(number) => {
                out.extend_from_slice(number.borrow::<Exact>()?.0.as_bytes())
            }
            Value::Table(table) => match table.raw_len() {
                0 if table.metatable().as_ref() != Some(&self.library.array) => {
                    self.object(table, depth + 1)?;
                }
                length => self.array(table, length, depth + 1)?,
            },
            other => return Err(unwritable(&format!("a {}", other.type_name()))),
        }
        Ok(())
    }

    fn array(&mut self, table: &Table, length: usize, depth: usize) -> Result<()> {
        table.for_each(|key: Value, _: Value| match key.as_usize() {
            Some(index) if (1..=length).contains(&index) => Ok(()),
            _ => Err(unwritable("a list with gaps or named keys")),
        })?;
        self.out.push(b'[');
        for index in 1..=length {
            if index > 1 {
                self.out.push(b',');
            }
            self.value(&table.raw_get(index)?, depth)?;
        }
        self.out.push(b']');
        Ok(())
    }

    /// Tables have no order, so the members are sorted: equal values give equal text.
    fn object(&mut self, table: &Table, depth: usize) -> Result<()> {
        let start = self.out.len();
        let mut members = Vec::new();
        table.for_each(|key: Value, value: Value| {
            if !key.is_string() {
                return Err(unwritable("a key that is not a string"));
            }
            let from = self.out.len() - start;
            self.value(&key, depth)?;
            self.out.push(b':');
            self.value(&value, depth)?;
            members.push(from..self.out.len() - start);
            Ok(())
        })?;
        let written = self.out.split_off(start);
        members.sort_unstable_by_key(|member| &written[member.clone()]);
        self.out.push(b'{');
        for (index, member) in members.into_iter().enumerate() {
            if index > 0 {
                self.out.push(b',');
            }
            self.out.extend_from_slice(&written[member]);
        }
        self.out.push(b'}');
        Ok(())
    }
}
