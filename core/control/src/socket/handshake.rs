//! How the two ends of a socket prove that they hold the secret, without revealing it.
//!
//! The dialler sends the magic and a nonce. The listener answers with a nonce and its proof over both. The dialler
//! checks that, and sends its own proof. Each part has a fixed length, and nothing else is parsed before.

use ringlab_base::{Context, Result};

use crate::id::MAGIC;
use crate::secret::{self, Secret};

const NONCE_BYTES: usize = 16;
const DIALLER: &str = "dialler";
const LISTENER: &str = "listener";

/// Starts handshakes, each with a nonce of its own.
pub(crate) struct Credentials {
    secret: Secret,
    nonce: u128,
}

impl Credentials {
    pub(crate) fn new(context: &Context, secret: Secret) -> Result<Self> {
        Ok(Self { secret, nonce: u128::from_le_bytes(secret::random(context)?) })
    }

    pub(crate) fn secret(&self) -> Secret {
        self.secret
    }

    pub(crate) fn derive(&mut self, salt: &[u8]) {
        self.secret = self.secret.derive(salt);
    }

    /// The dialler's side, with its opening bytes.
    pub(super) fn dial(&mut self) -> (Handshake, Vec<u8>) {
        let nonce = self.next_nonce();
        (Handshake::Dialled { secret: self.secret, nonce }, [&MAGIC[..], &nonce].concat())
    }

    pub(super) fn accept(&mut self) -> Handshake {
        Handshake::Accepted { secret: self.secret, nonce: self.next_nonce() }
    }

    fn next_nonce(&mut self) -> [u8; NONCE_BYTES] {
        self.nonce = self.nonce.wrapping_add(1);
        self.nonce.to_le_bytes()
    }
}

/// One end's state while it waits for the other's next part.
pub(super) enum Handshake {
    Dialled { secret: Secret, nonce: [u8; NONCE_BYTES] },
    Accepted { secret: Secret, nonce: [u8; NONCE_BYTES] },
    Challenged { proof: blake3::Hash },
}

/// What follows from a part that passed.
pub(super) struct Advance {
    pub(super) reply: Vec<u8>,
    /// `None` once the other end has proved itself.
    pub(super) next: Option<Handshake>,
}

impl Handshake {
    pub(super) fn bytes_expected(&self) -> usize {
        match self {
            Self::Dialled { .. } => NONCE_BYTES + blake3::OUT_LEN,
            Self::Accepted { .. } => MAGIC.len() + NONCE_BYTES,
            Self::Challenged { .. } => blake3::OUT_LEN,
        }
    }

    /// Takes exactly the expected bytes. `None` means that the other end is a stranger.
    pub(super) fn advance(&self, part: &[u8]) -> Option<Advance> {
        match self {
            Self::Dialled { secret, nonce } => {
                let (their_nonce, proof) = part.split_at(NONCE_BYTES);
                let nonces = [nonce, their_nonce].concat();
                let reply = secret.prove(DIALLER, &nonces).as_bytes().to_vec();
                (secret.prove(LISTENER, &nonces) == *proof).then_some(Advance { reply, next: None })
            }
            Self::Accepted { secret, nonce } => {
                let nonces = [part.strip_prefix(&MAGIC)?, nonce].concat();
                let reply = [&nonce[..], secret.prove(LISTENER, &nonces).as_bytes()].concat();
                Some(Advance { reply, next: Some(Self::Challenged { proof: secret.prove(DIALLER, &nonces) }) })
            }
            Self::Challenged { proof } => (*proof == *part).then_some(Advance { reply: Vec::new(), next: None }),
        }
    }
}
