//! Which file each event belongs in.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::mem;
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flowctl_event::Batch;
use flowctl_event::template::{Group, Rounding, Template, TemplateError};
use flowctl_plugin::settings::{Duration, TimeZone};
use flowctl_plugin::{Feed, Parcel, Rejection, Result, async_trait};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

const HOUR: std::time::Duration = std::time::Duration::from_secs(3_600);

/// The settings that decide an event's path, in a form that can be stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PathRules {
    /// The [`Template::source`] of an absolute path.
    pub template: Vec<u8>,
    /// How many bytes the sink adds to the last name.
    pub reserve: usize,
    pub time_zone: TimeZone,
    pub round: Option<Duration>,
    pub max_new_per_hour: NonZeroU32,
}

impl PathRules {
    pub fn compile(&self) -> Result<Template, TemplateError> {
        let rounding = self.round.map(|Duration(step)| Rounding::new(step)).transpose()?;
        let template = Template::from_source(&self.template)?.into_path(self.reserve);
        Ok(template.in_zone(self.time_zone.rules()).rounded(rounding))
    }
}

/// Finds the paths that can never be written, so that one sender's header blocks nobody else.
#[async_trait]
pub trait Obstacles: Send + Sync {
    /// Whether something below `base`, the folder that the operator named, is in the way of
    /// `path`. Trouble with `base` itself is no obstacle: the sink fails and tries again.
    async fn obstruct(&self, base: &Path, path: &Path) -> bool;
}

/// Sorts events by path, and makes dead letters of those that can have none.
pub struct Sorter {
    template: Template,
    /// The template's fixed folder, if headers have a say in the rest.
    base: Option<PathBuf>,
    recent: RecentPaths,
}

impl Sorter {
    pub fn new(rules: &PathRules) -> Result<Self> {
        let template = rules.compile()?;
        let start = template.fixed_start();
        let base = &start[..start.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1)];
        let base = template.header_names().next().map(|_| OsStr::from_bytes(base).into());
        Ok(Self { template, base, recent: RecentPaths::new(rules.max_new_per_hour) })
    }

    /// Takes `path` as already in use.
    pub fn allow(&mut self, path: PathBuf) {
        self.recent.this_hour.insert(path);
    }

    /// Each path's events, in order. The others are dead letters when this returns.
    pub async fn sort(
        &mut self,
        parcels: &[Parcel],
        feed: &dyn Feed,
        obstacles: &dyn Obstacles,
    ) -> Result<BTreeMap<PathBuf, Vec<Batch>>> {
        self.recent.follow_the_clock();
        let mut sorted = BTreeMap::<_, Vec<_>>::new();
        for parcel in parcels {
            let batch = &parcel.batch;
            let mut rejections = Vec::new();
            for Group { text, rows } in self.template.group(batch) {
                let path = match text {
                    Ok(text) => self.admit(OsStr::from_bytes(&text).into(), obstacles).await,
                    Err(cause) => Err(cause.to_string()),
                };
                match path {
                    Ok(path) => {
                        let share = rows.map_or_else(|| batch.clone(), |rows| batch.select(&rows));
                        sorted.entry(path).or_default().push(share);
                    }
                    Err(reason) => {
                        let reason = Arc::<str>::from(reason);
                        let rows = rows.unwrap_or_else(|| (0..batch.len() as u32).collect());
                        let reject = |row| Rejection { row, reason: reason.clone() };
                        rejections.extend(rows.into_iter().map(reject));
                    }
                }
            }
            if !rejections.is_empty() {
                rejections.sort_by_key(|rejection| rejection.row);
                feed.reject(parcel, rejections).await?;
            }
        }
        Ok(sorted)
    }

    async fn admit(&mut self, path: PathBuf, obstacles: &dyn Obstacles) -> Result<PathBuf, String> {
        if self.recent.touch(&path) {
            return Ok(path);
        }
        let RecentPaths { added, limit, .. } = self.recent;
        if added >= limit.get() {
            return Err(format!("the sink is at its `max_new_files_per_hour` of {limit}"));
        }
        if let Some(base) = &self.base
            && obstacles.obstruct(base, &path).await
        {
            return Err("another file or folder is in the way of the path".into());
        }
        self.recent.added += 1;
        self.allow(path.clone());
        Ok(path)
    }
}

/// The paths in use, and how many of them are new this hour.
struct RecentPaths {
    this_hour: HashSet<PathBuf>,
    last_hour: HashSet<PathBuf>,
    hour_began: Instant,
    added: u32,
    limit: NonZeroU32,
}

impl RecentPaths {
    fn new(limit: NonZeroU32) -> Self {
        let (this_hour, last_hour) = Default::default();
        Self { this_hour, last_hour, hour_began: Instant::now(), added: 0, limit }
    }

    fn follow_the_clock(&mut self) {
        if self.hour_began.elapsed() >= HOUR {
            *self = Self { last_hour: mem::take(&mut self.this_hour), ..Self::new(self.limit) };
        }
    }

    /// Whether `path` is in use. If so, it stays in use for the next hour too.
    fn touch(&mut self, path: &Path) -> bool {
        self.this_hour.contains(path)
            || self.last_hour.take(path).is_some_and(|path| self.this_hour.insert(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Clear;

    #[async_trait]
    impl Obstacles for Clear {
        async fn obstruct(&self, _: &Path, _: &Path) -> bool {
            false
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_cap_is_renewed_each_hour_and_spares_paths_in_use() {
        let rules = PathRules {
            template: b"/%{name}".into(),
            reserve: 0,
            time_zone: TimeZone::default(),
            round: None,
            max_new_per_hour: NonZeroU32::MIN,
        };
        let mut sorter = Sorter::new(&rules).unwrap();
        for (asked, admitted) in [("aba", "aa"), ("bca", "ba"), ("cad", "ca"), ("dba", "da")] {
            sorter.recent.follow_the_clock();
            let mut found = String::new();
            for name in asked.chars() {
                found.extend(sorter.admit(name.to_string().into(), &Clear).await.map(|_| name));
            }
            assert_eq!(found, admitted);
            tokio::time::advance(HOUR).await;
        }
    }
}
