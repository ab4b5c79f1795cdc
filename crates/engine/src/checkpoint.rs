//! The checkpoint as it is stored. Every later release must read this.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use waybill_core::{Error, Result};

const VERSION: u64 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    version: u64,
    /// Counts commits.
    pub batch: u64,
    /// The source's identity and position.
    pub source: Box<RawValue>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub split: Option<Split>,
}

/// A source transaction after the checkpoint's position, of which a part is committed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Split {
    pub transaction: String,
    pub messages: u64,
}

impl Checkpoint {
    pub fn new(batch: u64, source: Box<RawValue>, split: Option<Split>) -> Self {
        Self { version: VERSION, batch, source, split }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let unreadable = |error| {
            Error::stop(format!("the pipeline's checkpoint cannot be read: {error}")).fix(
                "let nothing but waybill write to the checkpoint topic; `waybill reset` \
                 starts over",
            )
        };
        let Versioned { version } = serde_json::from_slice(bytes).map_err(unreadable)?;
        if version != VERSION {
            return Err(Error::stop(format!(
                "the pipeline's checkpoint has version {version}, and this waybill reads \
                 version {VERSION}"
            ))
            .fix("run the release of waybill that wrote it, or a later one"));
        }
        serde_json::from_slice(bytes).map_err(unreadable)
    }
}

#[test]
fn a_version_1_checkpoint_round_trips() {
    let stored = concat!(
        r#"{"version":1,"batch":9,"source":{"any":[1]},"#,
        r#""split":{"transaction":"7:8","messages":5}}"#
    );
    let checkpoint = Checkpoint::parse(stored.as_bytes()).unwrap();
    assert_eq!(serde_json::to_string(&checkpoint).unwrap(), stored);
}
