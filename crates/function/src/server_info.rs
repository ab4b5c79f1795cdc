//! The server-info file, in which a function's SDK describes itself once it has started.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use waybill_core::{Error, Result};

use crate::Role;

/// Ends the file, to show that it is completely written.
const END_MARKER: &str = "U+005C__END__";
/// The newest version of Numaflow whose protocols waybill knows.
const NEWEST_NUMAFLOW: (u32, u32) = (1, 8);
const MAX_PROCESSES: usize = 256;
const ROLES: [Role; 5] = [Role::Map, Role::Transformer, Role::Source, Role::Sink, Role::Fallback];

/// Which of Numaflow's three map protocols a function speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MapMode {
    Unary,
    Batch,
    Stream,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServerInfo {
    protocol: String,
    language: String,
    version: String,
    minimum_numaflow_version: String,
    metadata: Option<HashMap<String, String>>,
}

pub fn file_name(role: Role) -> &'static str {
    match role {
        Role::Map => "mapper-server-info",
        Role::Transformer => "sourcetransformer-server-info",
        Role::Source => "sourcer-server-info",
        Role::Sink => "sinker-server-info",
        Role::Fallback => "fb-sinker-server-info",
    }
}

/// The role that the function in this folder has taken, if it is not the one expected.
pub fn other_role(folder: &Path, expected: Role) -> Option<Role> {
    ROLES.into_iter().find(|&role| role != expected && folder.join(file_name(role)).exists())
}

impl ServerInfo {
    /// Reads the file in `folder`. Returns `None` until it is completely written.
    pub fn read(folder: &Path, role: Role) -> Result<Option<Self>> {
        let text = std::fs::read_to_string(folder.join(file_name(role))).unwrap_or_default();
        let parse = |json| {
            serde_json::from_str(json).map_err(|error| {
                Error::stop(format!("its {} cannot be read: {error}", file_name(role)))
                    .fix("use one of Numaflow's SDKs")
            })
        };
        text.trim_end().strip_suffix(END_MARKER).map(parse).transpose()
    }

    /// Fails if waybill cannot talk to this SDK, and warns if the SDK expects a newer Numaflow.
    pub fn check(&self, name: &str) -> Result<()> {
        if self.protocol.eq_ignore_ascii_case("tcp") {
            return Err(Error::stop("it listens on TCP").fix("have it listen on its Unix socket"));
        }
        let oldest = match self.language.as_str() {
            "go" | "python" | "java" => (0, 9),
            "rust" => (0, 2),
            _ => (0, 0),
        };
        // An SDK built from a checkout reports version 0.0.
        if version(&self.version).is_some_and(|version| version != (0, 0) && version < oldest) {
            return Err(Error::stop(format!(
                "its {} SDK is version {}, which has an older protocol",
                self.language, self.version
            ))
            .fix(format!("build it with version {}.{} or later", oldest.0, oldest.1)));
        }
        if version(&self.minimum_numaflow_version).is_some_and(|version| version > NEWEST_NUMAFLOW)
        {
            tracing::warn!(
                "function `{name}` asks for Numaflow {}, which is newer than what waybill knows",
                self.minimum_numaflow_version
            );
        }
        Ok(())
    }

    pub fn map_mode(&self) -> MapMode {
        match self.metadata_value("MAP_MODE") {
            "batch-map" => MapMode::Batch,
            "stream-map" => MapMode::Stream,
            _ => MapMode::Unary,
        }
    }

    /// The file names of the function's sockets, one for each process.
    pub fn sockets(&self, role: Role) -> Vec<String> {
        if let Ok(count @ 1..=MAX_PROCESSES) = self.metadata_value("MULTIPROC").parse() {
            return (0..count).map(|index| format!("multiproc{index}.sock")).collect();
        }
        let stem = match (role, self.map_mode()) {
            (Role::Map, MapMode::Unary) => "map",
            (Role::Map, MapMode::Batch) => "batchmap",
            (Role::Map, MapMode::Stream) => "mapstream",
            (Role::Transformer, _) => "sourcetransform",
            (Role::Source, _) => "source",
            (Role::Sink, _) => "sink",
            (Role::Fallback, _) => "fb-sink",
        };
        vec![format!("{stem}.sock")]
    }

    fn metadata_value(&self, key: &str) -> &str {
        self.metadata.as_ref().and_then(|metadata| metadata.get(key)).map_or("", String::as_str)
    }
}

/// The major and minor numbers of a version.
fn version(text: &str) -> Option<(u32, u32)> {
    let mut parts = text.trim_start_matches('v').split('.');
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}
