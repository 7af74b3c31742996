//! The time limit. Asking for the time at each of the interpreter's steps would cost more than
//! most scripts do, so one thread for the whole process prompts running scripts to ask.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use flowctl_plugin::{CancelFlag, settings, thread_cpu_time};
use mlua::{Buffer, Error, InterruptHandle, Lua, VmState};
use parking_lot::{Condvar, Mutex};

const PROMPT_INTERVAL: Duration = Duration::from_millis(10);

/// The deadlines of the scripts that are running now.
static RUNNING: Mutex<Vec<Arc<Deadline>>> = Mutex::new(Vec::new());
static STARTED: Condvar = Condvar::new();
static PROMPTER: LazyLock<std::io::Result<()>> = LazyLock::new(|| {
    std::thread::Builder::new().name("script-clock".into()).spawn(prompt).map(drop)
});

fn prompt() {
    loop {
        std::thread::sleep(PROMPT_INTERVAL);
        let mut running = RUNNING.lock();
        running.iter().for_each(|deadline| deadline.prompt());
        STARTED.wait_while(&mut running, |running| running.is_empty());
    }
}

pub struct Deadline {
    timeout: settings::Duration,
    /// Begins with the number of the event that the script is working on.
    progress: Buffer,
    interrupt: OnceLock<InterruptHandle>,
    call: Mutex<Option<Call>>,
}

struct Call {
    cancel: CancelFlag,
    /// The event that was last seen running, and the processor time when it was first seen.
    seen: Option<([u8; 4], Duration)>,
}

impl Deadline {
    pub fn install(lua: &Lua, progress: Buffer, timeout: settings::Duration) -> Arc<Self> {
        let deadline = Arc::new(Self {
            timeout,
            progress,
            interrupt: OnceLock::new(),
            call: Mutex::default(),
        });
        let checked = deadline.clone();
        deadline.interrupt.get_or_init(|| {
            lua.set_interrupt_oneshot(move |lua| match checked.check() {
                Ok(()) => Ok(VmState::Continue),
                Err(error) => Err(at_running_line(lua, error)),
            })
        });
        deadline
    }

    /// Runs Luau code with each event held to the limit.
    pub fn enforce<T>(
        self: &Arc<Self>,
        cancel: &CancelFlag,
        run: impl FnOnce() -> mlua::Result<T>,
    ) -> mlua::Result<T> {
        PROMPTER
            .as_ref()
            .map_err(|error| Error::runtime(format!("cannot start a thread: {error}")))?;
        *self.call.lock() = Some(Call { cancel: cancel.clone(), seen: None });
        RUNNING.lock().push(self.clone());
        STARTED.notify_one();
        let result = run();
        RUNNING.lock().retain(|other| !Arc::ptr_eq(other, self));
        *self.call.lock() = None;
        result
    }

    /// Fails once the present event has had its time. Only the script's own thread may call this.
    pub fn check(&self) -> mlua::Result<()> {
        let mut call = self.call.lock();
        let Some(Call { cancel, seen }) = &mut *call else { return Ok(()) };
        let (event, now) = (self.progress.read_bytes(0), thread_cpu_time());
        seen.take_if(|(earlier, _)| *earlier != event);
        let (_, since) = *seen.get_or_insert((event, now));
        if now.saturating_sub(since) < self.timeout.0 && !cancel.is_cancelled() {
            return Ok(());
        }
        // Failing again at the next step defeats a `pcall`.
        self.prompt();
        Err(Error::runtime(format!("the script ran for over {}", self.timeout)))
    }

    fn prompt(&self) {
        self.interrupt.get().map(InterruptHandle::arm);
    }
}

/// An interrupt's traceback leaves out the function that was running.
fn at_running_line(lua: &Lua, error: Error) -> Error {
    let place = lua.inspect_stack(0, |frame| {
        Some(format!("{}:{}", frame.source().short_src?, frame.current_line()?))
    });
    match (place.flatten(), error) {
        (Some(place), Error::RuntimeError(message)) => {
            Error::runtime(format!("{place}: {message}"))
        }
        (_, error) => error,
    }
}
