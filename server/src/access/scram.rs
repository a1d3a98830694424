//! The server's side of SCRAM-SHA-256 (RFC 5802 and 7677), without channel binding.
//!
//! `pgwire` has one too, but that needs the salted password, with which anyone could log in. This needs
//! only the verifier that Postgres stores.

use std::num::NonZeroU32;

use aws_lc_rs::{constant_time, digest, hmac, pbkdf2};
use base64::prelude::{BASE64_STANDARD, Engine};
use frazil_planner::catalog::Verifier;
use frazil_types::{Error, Result, SqlState};

pub const MECHANISM: &str = "SCRAM-SHA-256";
const USUAL_ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// A user chooses the number, and the HTTP port runs through it for each request.
const MOST_ITERATIONS: u32 = 1_000_000;
const SALT_BYTES: usize = 16;

pub struct Secret {
    iterations: NonZeroU32,
    salt: Vec<u8>,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

impl Secret {
    pub fn parse(Verifier(text): &Verifier) -> Option<Self> {
        let (salting, keys) = text.strip_prefix(Verifier::PREFIX)?.split_once('$')?;
        let ((iterations, salt), (stored, server)) =
            (salting.split_once(':')?, keys.split_once(':')?);
        let [salt, stored_key, server_key] =
            [salt, stored, server].map(|it| BASE64_STANDARD.decode(it).ok());
        let iterations =
            iterations.parse().ok().filter(|it: &NonZeroU32| it.get() <= MOST_ITERATIONS)?;
        Some(Self { iterations, salt: salt?, stored_key: stored_key?, server_key: server_key? })
    }

    /// One that no password fits.
    pub fn decoy(seed: hmac::Tag) -> Self {
        let salt = seed.as_ref()[..SALT_BYTES].to_vec();
        Self { iterations: USUAL_ITERATIONS, salt, stored_key: Vec::new(), server_key: Vec::new() }
    }

    /// It takes a millisecond or more.
    pub fn fits(&self, password: &str) -> bool {
        // As in Postgres, a password that SASLprep refuses is taken as it is.
        let password = stringprep::saslprep(password).unwrap_or(password.into());
        let mut salted = [0; digest::SHA256_OUTPUT_LEN];
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            self.iterations,
            &self.salt,
            password.as_bytes(),
            &mut salted,
        );
        self.is_client_key(sign(&salted, "Client Key").as_ref())
    }

    fn is_client_key(&self, key: &[u8]) -> bool {
        let hash = digest::digest(&digest::SHA256, key);
        constant_time::verify_slices_are_equal(hash.as_ref(), &self.stored_key).is_ok()
    }
}

/// Between the server's first message and the client's last.
pub struct Exchange {
    secret: Secret,
    /// How the client's last message must begin.
    expected: String,
    /// The messages so far, as both sides sign them.
    transcript: String,
}

impl Exchange {
    /// Also gives the server's first message.
    pub fn begin(secret: Secret, first: &str) -> Result<(Self, String)> {
        // "y" is a client that could bind the channel, and has seen that the server cannot.
        let (header, bare) = first.split_at_checked(3).ok_or_else(malformed)?;
        let nonce = bare.split(',').nth(1).and_then(|it| it.strip_prefix("r="));
        let nonce = nonce.filter(|_| matches!(header, "n,," | "y,,") && bare.starts_with("n="));
        let nonce = nonce.ok_or_else(malformed)?.to_owned() + &encode(rand::random::<[u8; 18]>());
        let reply = format!("r={nonce},s={},i={}", encode(&secret.salt), secret.iterations);
        let (expected, transcript) =
            (format!("c={},r={nonce},", encode(header)), format!("{bare},{reply}"));
        Ok((Self { secret, expected, transcript }, reply))
    }

    /// The server's last message, if the client has proved the password.
    pub fn finish(self, last: &str) -> Result<Option<String>> {
        let parts = last.rsplit_once(",p=").filter(|_| last.starts_with(&self.expected));
        let (signed, proof) = parts.ok_or_else(malformed)?;
        let proof = BASE64_STANDARD.decode(proof).map_err(|_| malformed())?;
        let transcript = format!("{},{signed}", self.transcript);
        let mask = sign(&self.secret.stored_key, &transcript);
        let key: Vec<_> = proof.iter().zip(mask.as_ref()).map(|(a, b)| a ^ b).collect();
        let signature = || format!("v={}", encode(sign(&self.secret.server_key, &transcript)));
        Ok(self.secret.is_client_key(&key).then(signature))
    }
}

fn sign(key: &[u8], text: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes())
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn malformed() -> Error {
    Error::new(SqlState::ProtocolViolation, "malformed SCRAM message")
}
