//! The settings that `ALTER SYSTEM` has given. Stored: a setting's name to its text.

use frazil_storage::{RunBuilder, StateId, WriteSet};
use frazil_types::{Error, Result};

use super::records::SYSTEM_SETTINGS;
use super::{Engine, blocking};

impl Engine {
    pub fn system_settings(&self) -> Result<Vec<(String, String)>> {
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).map_err(Error::corrupt);
        let decode = |(key, value): (Vec<u8>, Vec<u8>)| {
            Ok((text(&key[StateId::PREFIX_BYTES..])?, text(&value)?))
        };
        let state = &self.shared.snapshot().state;
        state.entries(SYSTEM_SETTINGS.range()).map(|entry| decode(entry?)).collect()
    }

    /// With no value, the setting has its default again.
    pub async fn set_system_setting(&self, name: &str, value: Option<&str>) -> Result<()> {
        let mut run = RunBuilder::default();
        run.write(&[&SYSTEM_SETTINGS.key(name.as_bytes())], value.map(str::as_bytes));
        self.save(run).await
    }

    /// Commits outside the epochs, and waits for a snapshot that shows it.
    pub(super) async fn save(&self, run: RunBuilder) -> Result<()> {
        let (store, mut writes) = (self.store().clone(), WriteSet::default());
        writes.push(run.finish());
        blocking(move || store.commit(&writes)).await?;
        self.flush().await
    }
}
