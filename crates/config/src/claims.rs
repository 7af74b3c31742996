//! What only one component of a runner may have: an address, a folder, a former name.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use flowctl_plugin::Claim;
use flowctl_plugin::net::Transport;

use crate::{Diagnostic, Pipeline, Place};

/// What a pipeline claims. It is known for a pipeline with mistakes too.
#[derive(Clone)]
pub struct Footprint {
    pub(crate) pipeline: String,
    pub(crate) stakes: Vec<Stake>,
}

#[derive(Clone)]
pub(crate) struct Stake {
    pub subject: Subject,
    pub place: Place,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Listen(Transport, SocketAddr),
    Folder(PathBuf),
    /// The state stored under a pipeline's present or former name.
    State(String),
}

impl From<Claim> for Subject {
    fn from(claim: Claim) -> Self {
        match claim {
            Claim::Listen(transport, address) => {
                Self::Listen(transport, (address.ip().to_canonical(), address.port()).into())
            }
            Claim::Folder(path) => Self::Folder(without_links(&path)),
        }
    }
}

/// Resolves the links in as much of the path as exists.
fn without_links(path: &Path) -> PathBuf {
    let resolved = path
        .ancestors()
        .find_map(|known| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?)));
    resolved.unwrap_or_else(|| path.to_owned())
}

impl Subject {
    /// Subjects can overlap only if this is the same for both.
    fn family(&self) -> Self {
        match self {
            Self::Listen(transport, address) => {
                Self::Listen(*transport, ([0; 4], address.port()).into())
            }
            other => other.clone(),
        }
    }

    fn overlaps(&self, relative: &Self) -> bool {
        // `[::]` takes IPv4 connections too.
        let covers = |wide: IpAddr, other: IpAddr| {
            wide == other || (wide.is_unspecified() && (wide.is_ipv6() || other.is_ipv4()))
        };
        match (self, relative) {
            (Self::Listen(_, a), Self::Listen(_, b)) => {
                covers(a.ip(), b.ip()) || covers(b.ip(), a.ip())
            }
            _ => true,
        }
    }
}

/// Two pipelines that cannot run together.
pub struct Conflict {
    pub pipelines: [String; 2],
    /// Names both places.
    pub diagnostic: Diagnostic,
}

/// Checks pipelines against each other, in time linear in their number.
pub fn conflicts<'a>(pipelines: impl IntoIterator<Item = &'a Pipeline>) -> Vec<Conflict> {
    Footprint::conflicts(pipelines.into_iter().map(|pipeline| &pipeline.footprint))
}

impl Footprint {
    /// The conflicts between pipelines. Those within one are among its own mistakes.
    pub fn conflicts<'a>(footprints: impl IntoIterator<Item = &'a Self>) -> Vec<Conflict> {
        let mut found = overlaps(footprints);
        found.retain(|Conflict { pipelines: [first, second], .. }| first != second);
        found
    }

    pub(crate) fn inner_conflicts(&self) -> impl Iterator<Item = Diagnostic> + use<> {
        overlaps([self]).into_iter().map(|conflict| conflict.diagnostic)
    }
}

fn overlaps<'a>(footprints: impl IntoIterator<Item = &'a Footprint>) -> Vec<Conflict> {
    let mut held = HashMap::<Subject, Vec<(&str, &Stake)>>::new();
    let mut found = Vec::new();
    for Footprint { pipeline, stakes } in footprints {
        for stake in stakes {
            let family = held.entry(stake.subject.family()).or_default();
            for (holder, first) in
                family.iter().filter(|(_, it)| it.subject.overlaps(&stake.subject))
            {
                let pipelines = [holder.to_string(), pipeline.clone()];
                let diagnostic = explain(&pipelines, first, stake);
                found.push(Conflict { pipelines, diagnostic });
            }
            if family.iter().all(|(_, first)| first.subject != stake.subject) {
                family.push((pipeline, stake));
            }
        }
    }
    found
}

/// The message leaves the subject to the quoted lines, since it may come from a reference.
fn explain([holder, claimant]: &[String; 2], first: &Stake, second: &Stake) -> Diagnostic {
    let who = match holder == claimant {
        true => "two components".to_owned(),
        false => format!("the pipelines `{holder}` and `{claimant}`"),
    };
    let (message, help) = match second.subject {
        Subject::Listen(..) if first.subject != second.subject => (
            format!("{who} listen on the same port, one of them on all interfaces"),
            "give each its own port",
        ),
        Subject::Listen(..) => {
            (format!("{who} listen on the same address"), "give each its own port")
        }
        Subject::Folder(_) => (format!("{who} own the same folder"), "give each its own folder"),
        Subject::State(_) => (
            format!("{who} claim the state of the same pipeline"),
            "`renamed_from` must name a pipeline that no longer exists, and only one may name it",
        ),
    };
    // A pipeline's own name is written on no line, so the other place leads.
    let (main, other) =
        if second.place.position.is_some() { (second, first) } else { (first, second) };
    Diagnostic::new(main.place.clone(), message).related(other.place.clone()).help(help)
}
