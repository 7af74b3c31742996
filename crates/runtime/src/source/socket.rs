//! Listening sockets. They belong to the runner, and sources only borrow them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::port::Port;
use super::{Binding, Bound, Inlet, SocketKey};

struct Socket {
    port: Arc<Port>,
    /// Runs while no source names the address.
    expiry: Option<AbortOnDropHandle<()>>,
}

#[derive(Default)]
pub struct Sockets {
    sockets: BTreeMap<SocketKey, Socket>,
    /// Every connection, those of sockets that were given up too.
    tasks: TaskTracker,
}

impl Sockets {
    /// The runner's socket for the address, or a new one. Holding it keeps it open, should its
    /// time for adoption run out before [`Self::assign`].
    pub fn prepare(&mut self, key: SocketKey) -> io::Result<Bound> {
        if let Some(bound) = self.sockets.get(&key).and_then(|socket| socket.port.bound()) {
            return Ok(bound);
        }
        let neighbours = self.sockets.iter().filter(|(other, _)| other.has_port_of(key));
        let neighbours: Vec<_> = neighbours.filter_map(|(_, socket)| socket.port.bound()).collect();
        Bound::beside(key, &neighbours)
    }

    pub fn has_port_of(&self, key: SocketKey) -> bool {
        self.sockets
            .iter()
            .any(|(own, socket)| own.has_port_of(key) && socket.port.bound().is_some())
    }

    /// Gives each address in `wanted` to its source, and lets the others run out.
    pub fn assign(
        &mut self,
        wanted: &BTreeMap<SocketKey, Binding>,
        mut prepared: BTreeMap<SocketKey, Bound>,
    ) {
        self.sockets.retain(|key, socket| {
            let port = &socket.port;
            port.set_wanted(wanted.contains_key(key));
            let is_used = port.bound().is_some() || !port.connections.is_empty();
            let keep = !port.closing.is_cancelled() && (is_used || wanted.contains_key(key));
            if !keep {
                port.binding.send_replace(None);
            }
            keep
        });
        for (key, socket) in self.sockets.iter_mut().filter(|(key, _)| !wanted.contains_key(key)) {
            // When a source moves to another address, the senders that it has stay with it.
            let owner = socket.port.binding.borrow().as_ref().map(|old| old.inlet.clone());
            let moved = owner.and_then(|owner| {
                wanted.iter().find(|(new_key, new)| {
                    new_key.transport == key.transport && Arc::ptr_eq(&new.inlet, &owner)
                })
            });
            let changed = socket.port.rebind(moved.map(|(_, new)| new.clone()));
            if socket.expiry.is_none() || (changed && moved.is_none()) {
                tracing::debug!("{} has lost its source", key.address);
                socket.expiry =
                    Some(AbortOnDropHandle::new(tokio::spawn(socket.port.clone().expire())));
            }
        }
        for (&key, binding) in wanted {
            let socket = self
                .sockets
                .entry(key)
                .or_insert_with(|| Socket { port: Port::new(key.address), expiry: None });
            socket.expiry = None;
            socket.port.rebind(Some(binding.clone()));
            if let Some(bound) = prepared.remove(&key).filter(|_| socket.port.bound().is_none()) {
                socket.port.listen(bound, &self.tasks);
            }
        }
    }

    /// How many connections feed `inlet`.
    pub fn connections(&self, inlet: &Arc<Inlet>) -> u64 {
        let feeds = |port: &&Arc<Port>| {
            port.binding.borrow().as_ref().is_some_and(|bound| Arc::ptr_eq(&bound.inlet, inlet))
        };
        let ports = self.sockets.values().map(|socket| &socket.port).filter(feeds);
        ports.map(|port| port.connections.len() as u64).sum()
    }

    /// Stops listening, and waits while the connections take in what their senders have sent.
    pub async fn close(self) {
        for Socket { port, .. } in self.sockets.values() {
            port.close(&self.tasks);
        }
        self.tasks.close();
        self.tasks.wait().await;
        for Socket { port, .. } in self.sockets.values() {
            port.binding.send_replace(None);
        }
    }
}
