//! The directory of records: one JSON file each. Everything here blocks.
//!
//! Writers take turns under a lock and replace whole files, so readers need no lock.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use super::Settings;
use super::record::{self, FORMAT, Incident};
use crate::report::Report;
use crate::{store, text};

/// Ten times a long incident's record, which leaves room for goroutine dumps.
const SIZE_LIMIT: usize = 1 << 20;
/// A write takes milliseconds. A writer that holds the lock this long is stopped, or its disk is.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
const LOCK_RETRY: Duration = Duration::from_millis(5);
/// A finding may name another container than its record's id does, so this many of the newest records are read too.
const RECENT: usize = 10;

#[derive(Clone)]
pub struct Archive {
    pub directory: PathBuf,
    keep: usize,
}

impl Archive {
    pub fn new(state_dir: &Path, settings: &Settings) -> Self {
        Self { directory: state_dir.join("incidents"), keep: settings.keep.0 }
    }

    /// Newest first, and read one at a time: all of them together can outgrow the agent's pod. An error among them
    /// names a file that cannot be read.
    pub fn list(&self) -> anyhow::Result<impl Iterator<Item = anyhow::Result<Incident>>> {
        Ok(self.ids()?.into_iter().rev().map(|id| self.read(&id)))
    }

    /// The incident with this id, the only one whose id contains it, or the `latest`.
    pub fn find(&self, wanted: &str) -> anyhow::Result<Incident> {
        let (mut ids, wanted) = (self.ids()?, wanted.trim().to_lowercase());
        if wanted == "latest" {
            let newest = ids.iter().rev().find_map(|id| self.read(id).ok());
            return newest.with_context(|| format!("there is no readable incident in {}", self.directory.display()));
        }
        let has_it = |incident: &Incident| incident.finding.container.iter().any(|own| own.id.starts_with(&wanted));
        let is_container_id = wanted.chars().all(|c| c.is_ascii_hexdigit());
        ids.retain(|id| id.contains(if is_container_id { text::short_id(&wanted) } else { &wanted }));
        match ids.as_slice() {
            [id] => self.read(id),
            [] => self.list()?.flatten().find(has_it).with_context(|| {
                format!(
                    "no incident in {} matches {wanted:?}; `plegwatch incidents` lists them",
                    self.directory.display()
                )
            }),
            several => {
                bail!("{wanted:?} matches {} incidents, the newest being {}", several.len(), several[several.len() - 1])
            }
        }
    }

    /// Merges this view into the incident's record, or starts one.
    pub fn save(&self, view: &Incident) -> anyhow::Result<()> {
        let _lock = self.lock()?;
        let ids = self.ids()?;
        let named = ids.iter().rev().filter(|id| record::is_named_after(id, &view.finding));
        let candidates = ids.iter().filter(|id| **id == view.id).chain(named).chain(ids.iter().rev().take(RECENT));
        let stored = candidates.filter_map(|id| self.read(id).ok()).find(|stored| stored.is_same_as(view));
        let is_new = stored.is_none();
        let mut incident = stored.unwrap_or_else(|| view.clone());
        incident.absorb(view.clone());
        self.write(&incident)?;
        // Only after the write, so that a full disk costs no earlier record.
        if is_new && let Err(error) = self.prune(&incident.id) {
            tracing::warn!("cannot remove old incidents: {error:#}");
        }
        Ok(())
    }

    /// Ends the records that an earlier run left open and whose culprit this complete report no longer has.
    pub fn end_abandoned(&self, report: &Report) -> anyhow::Result<()> {
        let ids = self.ids()?;
        let _lock = (!ids.is_empty()).then(|| self.lock()).transpose()?;
        for mut incident in ids.iter().filter_map(|id| self.read(id).ok()) {
            let goes_on = |finding| incident.is_same_as(&Incident::seen(report, finding));
            if incident.ended.is_none() && incident.updated < report.time && !report.findings.iter().any(goes_on) {
                let message = "gone when the agent started again, so it may have lasted longer than is recorded";
                incident.note(report.time, "AgentRestarted", message);
                incident.end(incident.updated);
                self.write(&incident)?;
            }
        }
        Ok(())
    }

    fn path(&self, id: &str) -> PathBuf {
        self.directory.join(format!("{id}.json"))
    }

    fn names_ending_in(&self, suffix: &str) -> anyhow::Result<Vec<String>> {
        let entries = match fs::read_dir(&self.directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot read {}", self.directory.display()))?,
        };
        // Opening anything but a plain file could wait for ever.
        let files = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
        Ok(files.filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(suffix)?.to_owned())).collect())
    }

    /// Oldest first.
    fn ids(&self) -> anyhow::Result<Vec<String>> {
        let mut ids = self.names_ending_in(".json")?;
        ids.sort();
        Ok(ids)
    }

    fn read(&self, id: &str) -> anyhow::Result<Incident> {
        let path = self.path(id);
        let read =
            || store::decode::<Incident>(&store::read_text(&path, SIZE_LIMIT as u64)?, FORMAT, |stored| stored.format);
        // The file's name is the id, so that a copied record is never written over its original.
        read().map(|stored| Incident { id: id.to_owned(), ..stored }).with_context(|| path.display().to_string())
    }

    fn write(&self, incident: &Incident) -> anyhow::Result<()> {
        let path = self.path(&incident.id);
        store::write_atomically(&path, &encode(incident)?).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Removes the records written longest ago, which spares the open ones, and what a crash left half written.
    fn prune(&self, spared: &str) -> anyhow::Result<()> {
        for id in self.names_ending_in(".json.tmp")? {
            fs::remove_file(self.path(&id).with_added_extension("tmp"))?;
        }
        let mut others: Vec<_> = self.ids()?.iter().filter(|id| *id != spared).map(|id| self.path(id)).collect();
        others.sort_by_cached_key(|path| fs::metadata(path).and_then(|metadata| metadata.modified()).ok());
        others.truncate((others.len() + 1).saturating_sub(self.keep));
        Ok(others.iter().try_for_each(fs::remove_file)?)
    }

    /// Locks the directory itself, which needs no space, and which the kernel unlocks when its holder dies.
    fn lock(&self) -> anyhow::Result<File> {
        let opened = store::make_directory(&self.directory).and_then(|()| File::open(&self.directory));
        let directory = opened.with_context(|| format!("cannot open {}", self.directory.display()))?;
        let deadline = Instant::now() + LOCK_PATIENCE;
        loop {
            match directory.try_lock() {
                Ok(()) => return Ok(directory),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => std::thread::sleep(LOCK_RETRY),
                Err(error) => return Err(error).with_context(|| format!("cannot lock {}", self.directory.display())),
            }
        }
    }
}

/// Shortens the longest lists and texts until the record fits.
fn encode(incident: &Incident) -> anyhow::Result<Vec<u8>> {
    let mut json = serde_json::to_vec(incident)?;
    for items in [256, 64, 16] {
        if json.len() > SIZE_LIMIT {
            let mut value = serde_json::from_slice(&json)?;
            shorten(&mut value, items);
            json = serde_json::to_vec(&value)?;
        }
    }
    ensure!(json.len() <= SIZE_LIMIT, "the record is larger than {SIZE_LIMIT} bytes");
    Ok(json)
}

fn shorten(value: &mut Value, items: usize) {
    match value {
        // Even the last round leaves ids and times whole.
        Value::String(string) => string.truncate(text::clip(string, items * 16).len()),
        Value::Array(array) => {
            array.truncate(items);
            array.iter_mut().for_each(|item| shorten(item, items));
        }
        Value::Object(object) => object.values_mut().for_each(|field| shorten(field, items)),
        _ => {}
    }
}

#[cfg(test)]
#[path = "archive_tests.rs"]
mod tests;
