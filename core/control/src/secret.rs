//! The job's secret, and the proofs that are made with it.

use ringlab_base::{Context, Error, Result};

pub(crate) const SECRET_BYTES: usize = blake3::KEY_LEN;

/// What every rank of one communicator holds, and nobody else.
#[derive(Clone, Copy)]
pub struct Secret(pub [u8; SECRET_BYTES]);

impl Secret {
    pub(crate) fn from_phrase(phrase: &str) -> Self {
        Self(blake3::derive_key("ringlab 2026-12 job secret", phrase.as_bytes()))
    }

    /// A value that only a holder of the secret can make. Comparing two takes constant time.
    pub fn prove(&self, purpose: &str, data: &[u8]) -> blake3::Hash {
        blake3::Hasher::new_keyed(&self.0).update(purpose.as_bytes()).update(data).finalize()
    }

    /// A number that all holders of the secret agree on, and that reveals nothing about it.
    pub fn public_number(&self) -> u64 {
        first_word(self.prove("name", &[]))
    }

    /// Another secret, so that the ranks of two communicators never take each other for peers.
    pub fn derive(&self, salt: &[u8]) -> Self {
        Self(*self.prove("derive", salt).as_bytes())
    }
}

/// Bytes from the entropy seam.
pub fn random<const N: usize>(context: &Context) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    context.os().entropy.fill(&mut bytes).map_err(|error| Error::system("drawing random bytes", error))?;
    Ok(bytes)
}

pub(crate) fn first_word(hash: blake3::Hash) -> u64 {
    u64::from_le_bytes(hash.as_bytes().as_chunks().0[0])
}
