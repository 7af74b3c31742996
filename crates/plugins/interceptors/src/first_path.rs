//! A shortcut for patterns that take a line apart field by field.
//!
//! Of all the ways in which a pattern could match, the one that counts is the first that a
//! backtracking engine would find. That engine's very first try starts at the beginning and lets
//! each repetition take all it can. For log lines the try nearly always succeeds, and it needs
//! only `memchr`. When it fails, the real engine decides.

use regex_automata::util::primitives::NonMaxUsize;
use regex_syntax::hir::{Class, Hir, HirKind, Look};

pub struct FirstPath(Vec<Step>);

enum Step {
    Literal(Box<[u8]>),
    Run {
        members: Members,
        least: usize,
        most: usize,
    },
    /// Notes the position in one of the groups' slots.
    Mark(usize),
    End,
}

/// The ASCII members of a character class.
enum Members {
    AllBut(u8),
    Listed(Box<[bool; 256]>),
}

impl FirstPath {
    /// `None` if the pattern has more than literals, greedy runs of a class, and groups of those.
    pub fn of(hir: &Hir) -> Option<Self> {
        let parts = match hir.kind() {
            HirKind::Concat(parts) if parts[0].kind() == &HirKind::Look(Look::Start) => &parts[1..],
            _ => std::slice::from_ref(hir),
        };
        let mut path = Self(vec![Step::Mark(0)]);
        parts.iter().try_for_each(|part| path.add(part))?;
        path.0.push(Step::Mark(1));
        Some(path)
    }

    fn add(&mut self, hir: &Hir) -> Option<()> {
        let step = match hir.kind() {
            HirKind::Concat(parts) => return parts.iter().try_for_each(|part| self.add(part)),
            HirKind::Capture(group) => {
                self.0.push(Step::Mark(2 * group.index as usize));
                self.add(&group.sub)?;
                Step::Mark(2 * group.index as usize + 1)
            }
            HirKind::Literal(literal) => Step::Literal(literal.0.clone()),
            HirKind::Class(_) => Step::Run { members: Members::of(hir)?, least: 1, most: 1 },
            HirKind::Repetition(run) if run.greedy => Step::Run {
                members: Members::of(&run.sub)?,
                least: run.min as usize,
                most: run.max.map_or(usize::MAX, |most| most as usize),
            },
            HirKind::Look(Look::End) => Step::End,
            _ => return None,
        };
        self.0.push(step);
        Some(())
    }

    /// Fills in `slots` if the first try matches. `false` proves nothing.
    #[inline]
    pub fn follow(&self, text: &[u8], slots: &mut [Option<NonMaxUsize>]) -> bool {
        let mut rest = text;
        let take = |step: &Step| {
            let taken = match step {
                Step::Literal(literal) => {
                    let same = literal.iter().zip(rest).take_while(|(a, b)| a == b).count();
                    Some(same).filter(|&same| same == literal.len())?
                }
                Step::Run { members, least, most } => {
                    Some(members.lead(&rest[..rest.len().min(*most)])).filter(|run| run >= least)?
                }
                Step::Mark(slot) => {
                    slots[*slot] = NonMaxUsize::new(text.len() - rest.len());
                    0
                }
                Step::End => rest.is_empty().then_some(0)?,
            };
            rest = &rest[taken..];
            Some(())
        };
        text.is_ascii() && self.0.iter().try_for_each(take).is_some()
    }
}

impl Members {
    fn of(hir: &Hir) -> Option<Self> {
        let has = |byte: u8| match hir.kind() {
            HirKind::Class(Class::Unicode(class)) => {
                Some(class.iter().any(|range| (range.start()..=range.end()).contains(&byte.into())))
            }
            HirKind::Class(Class::Bytes(class)) => {
                Some(class.iter().any(|range| (range.start()..=range.end()).contains(&byte)))
            }
            HirKind::Literal(literal) if literal.0.len() == 1 => Some(literal.0[0] == byte),
            _ => None,
        };
        let mut listed = Box::new([false; 256]);
        for byte in 0..128 {
            listed[byte as usize] = has(byte)?;
        }
        let others: Vec<u8> = (0..128).filter(|&byte| !listed[byte as usize]).collect();
        Some(if let [other] = others[..] { Self::AllBut(other) } else { Self::Listed(listed) })
    }

    /// How many members `text` begins with.
    #[inline]
    fn lead(&self, text: &[u8]) -> usize {
        let first_other = match self {
            Self::AllBut(other) => memchr::memchr(*other, text),
            Self::Listed(listed) => text.iter().position(|&byte| !listed[byte as usize]),
        };
        first_other.unwrap_or(text.len())
    }
}
