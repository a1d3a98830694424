//! The key under which the catalog is stored, since that holds secrets, passwords and options.
//!
//! A sealed record is `C1` ++ nonce (12 bytes) ++ AES-256-GCM of the plain one. No MessagePack begins
//! with that byte, so a plain record of format 1 cannot be mistaken for one.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use frazil_types::{Error, Result, SqlState};
use tempfile::NamedTempFile;

/// In the data directory, unless the key is given from outside.
pub const KEY_FILE: &str = "secret.key";
const SEALED: u8 = 0xc1;
const FEWEST_CHARACTERS: usize = 16;

pub struct SecretKey {
    root: hmac::Key,
    cipher: LessSafeKey,
}

impl SecretKey {
    pub fn new(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.len() < FEWEST_CHARACTERS {
            let message = format!("a secret key needs at least {FEWEST_CHARACTERS} characters");
            return Err(Error::new(SqlState::InvalidParameterValue, message));
        }
        let root = hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes());
        let cipher = UnboundKey::new(&AES_256_GCM, hmac::sign(&root, b"catalog").as_ref());
        Ok(Self { root, cipher: LessSafeKey::new(cipher.map_err(Error::internal)?) })
    }

    pub fn stored(data_dir: &Path) -> Result<Option<Self>> {
        match fs::read_to_string(data_dir.join(KEY_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            text => Self::new(&text.map_err(file_error)?).map(Some),
        }
    }

    /// Only the server's user can read the file.
    pub fn create(data_dir: &Path) -> Result<Self> {
        let text = hex::encode(rand::random::<[u8; 32]>());
        let store = || {
            let mut file = NamedTempFile::new_in(data_dir)?;
            writeln!(file, "{text}")?;
            file.as_file().sync_all()?;
            file.persist(data_dir.join(KEY_FILE))?;
            fs::File::open(data_dir)?.sync_all()
        };
        store().map_err(file_error).and_then(|()| Self::new(&text))
    }

    pub fn remove_stored(data_dir: &Path) -> Result<()> {
        fs::remove_file(data_dir.join(KEY_FILE)).map_err(file_error)
    }

    /// A key for another use.
    pub fn derive(&self, purpose: &str) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&self.root, purpose.as_bytes()).as_ref())
    }

    pub fn seal(&self, mut record: Vec<u8>) -> Result<Vec<u8>> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let once = Nonce::assume_unique_for_key(nonce);
        self.cipher
            .seal_in_place_append_tag(once, Aad::empty(), &mut record)
            .map_err(Error::internal)?;
        Ok([&[SEALED][..], &nonce, &record].concat())
    }

    /// `None` if another key sealed it.
    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, record) = sealed.strip_prefix(&[SEALED])?.split_first_chunk()?;
        let (nonce, mut record) = (Nonce::assume_unique_for_key(*nonce), record.to_vec());
        Some(self.cipher.open_in_place(nonce, Aad::empty(), &mut record).ok()?.to_vec())
    }
}

pub fn is_sealed(record: &[u8]) -> bool {
    record.first() == Some(&SEALED)
}

fn file_error(error: io::Error) -> Error {
    Error::new(SqlState::IoError, format!("could not use the file {KEY_FILE}: {error}"))
}
