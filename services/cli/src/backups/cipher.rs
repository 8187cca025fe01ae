//! Encrypts a file in chunks, so that it can be written and read as a stream.
//!
//! The file holds a first line, a random salt, a check of the key, and then the chunks. Each chunk follows a frame
//! with its number, its length and whether it is the last. The cipher authenticates the frame.

use std::{io, str::FromStr};

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey},
    hkdf::{HKDF_SHA256, Salt},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use everturn_journal::Pieces;
use futures::{AsyncRead, AsyncReadExt, StreamExt, TryStreamExt, stream};

const FIRST_LINE: &[u8; 16] = b"everturn sealed\n";
const CHUNK_BYTES: usize = 1 << 20;
const SALT_BYTES: usize = 32;
const CHECK_BYTES: usize = 32;
const FRAME_BYTES: usize = 9;
const TAG_BYTES: usize = 16;

/// Why an encrypted file cannot be read. It travels inside an [`io::Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is encrypted: set EVERTURN_BACKUP_KEY")]
    NoKey,
    #[error("it was encrypted with another EVERTURN_BACKUP_KEY")]
    WrongKey,
    #[error("it is cut short")]
    CutShort,
    #[error("a part of it is missing, or its parts are out of order")]
    OutOfOrder,
    #[error("it is damaged, or was altered")]
    Altered,
}

impl Unreadable {
    /// Returns the reason, if an error came from decrypting.
    pub fn behind(error: &anyhow::Error) -> Option<Self> {
        error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref().copied()
    }
}

impl From<Unreadable> for io::Error {
    fn from(reason: Unreadable) -> Self {
        Self::new(io::ErrorKind::InvalidData, reason)
    }
}

/// The value of `EVERTURN_BACKUP_KEY`.
#[derive(Clone)]
pub struct Key([u8; 32]);

impl FromStr for Key {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let bytes = BASE64_STANDARD.decode(text.trim()).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or_else(|| {
            anyhow::anyhow!(
                "EVERTURN_BACKUP_KEY must be 32 bytes in base64, as `openssl rand -base64 32` prints"
            )
        })
    }
}

impl Key {
    /// Reads `EVERTURN_BACKUP_KEY`. It has no flag, since other users can read a command's arguments.
    pub fn from_environment() -> anyhow::Result<Option<Self>> {
        let text = std::env::var_os("EVERTURN_BACKUP_KEY").filter(|text| !text.is_empty());
        text.map(|text| text.to_string_lossy().parse()).transpose()
    }

    /// Encrypts a file. It can be decrypted only under the same `name`, so one file cannot pass for another.
    pub fn encrypt(&self, name: &str, plain: Pieces) -> Pieces {
        stream::once(self.clone().begin_encrypting(name.to_owned(), plain)).try_flatten().boxed()
    }

    pub fn decrypt(&self, name: &str, sealed: Pieces) -> Pieces {
        stream::once(self.clone().begin_decrypting(name.to_owned(), sealed)).try_flatten().boxed()
    }

    /// Decrypts a file if it is encrypted, and passes it on as it is otherwise.
    pub fn decrypt_if_needed(key: Option<Self>, file: Pieces) -> Pieces {
        stream::once(Self::look_at_first_line(key, file)).try_flatten().boxed()
    }

    async fn look_at_first_line(key: Option<Self>, mut file: Pieces) -> io::Result<Pieces> {
        let mut start = Vec::new();
        while start.len() < FIRST_LINE.len()
            && let Some(piece) = file.try_next().await?
        {
            start.extend_from_slice(&piece);
        }
        let is_encrypted = start.starts_with(FIRST_LINE);
        let file = preceded(start, file);
        Ok(if is_encrypted { key.ok_or(Unreadable::NoKey)?.decrypt("", file) } else { file })
    }

    async fn begin_encrypting(self, name: String, plain: Pieces) -> io::Result<Pieces> {
        let mut salt = [0; SALT_BYTES];
        aws_lc_rs::rand::fill(&mut salt).map_err(failed)?;
        let (cipher, check) = self.derive(&salt, &name)?;
        let chunks = Chunks { input: plain.into_async_read(), cipher, number: 0, has_ended: false };
        let start = [&FIRST_LINE[..], &salt[..], &check[..]].concat();
        Ok(preceded(start, stream::try_unfold(chunks, Chunks::seal_next).boxed()))
    }

    async fn begin_decrypting(self, name: String, sealed: Pieces) -> io::Result<Pieces> {
        let mut input = sealed.into_async_read();
        if take(&mut input, FIRST_LINE.len()).await? != FIRST_LINE {
            return Err(Unreadable::Altered.into());
        }
        let (cipher, check) = self.derive(&take(&mut input, SALT_BYTES).await?, &name)?;
        if take(&mut input, CHECK_BYTES).await? != check {
            return Err(Unreadable::WrongKey.into());
        }
        let chunks = Chunks { input, cipher, number: 0, has_ended: false };
        Ok(stream::try_unfold(chunks, Chunks::open_next).boxed())
    }

    /// Returns one file's own key, and a value that tells a wrong key from damage.
    fn derive(&self, salt: &[u8], name: &str) -> io::Result<(LessSafeKey, [u8; CHECK_BYTES])> {
        let secret = Salt::new(HKDF_SHA256, salt).extract(&self.0);
        let (for_key, for_check) = ([&b"key "[..], name.as_bytes()], [&b"check"[..]]);
        let key = UnboundKey::from(secret.expand(&for_key, &AES_256_GCM).map_err(failed)?);
        let mut check = [0; CHECK_BYTES];
        secret.expand(&for_check, HKDF_SHA256).and_then(|okm| okm.fill(&mut check)).map_err(failed)?;
        Ok((LessSafeKey::new(key), check))
    }
}

struct Chunks {
    input: stream::IntoAsyncRead<Pieces>,
    cipher: LessSafeKey,
    number: u32,
    has_ended: bool,
}

impl Chunks {
    async fn seal_next(mut self) -> io::Result<Option<(Bytes, Self)>> {
        if self.has_ended {
            return Ok(None);
        }
        let mut chunk = Vec::new();
        (&mut self.input).take(CHUNK_BYTES as u64).read_to_end(&mut chunk).await?;
        self.has_ended = chunk.len() < CHUNK_BYTES;
        let (number, length) = (self.number.to_be_bytes(), (chunk.len() as u32).to_be_bytes());
        let frame = [&number[..], &length[..], &[u8::from(self.has_ended)][..]].concat();
        let nonce = self.next_nonce()?;
        self.cipher.seal_in_place_append_tag(nonce, Aad::from(&frame), &mut chunk).map_err(failed)?;
        Ok(Some(([frame, chunk].concat().into(), self)))
    }

    async fn open_next(mut self) -> io::Result<Option<(Bytes, Self)>> {
        if self.has_ended {
            let has_more = self.input.read(&mut [0]).await? > 0;
            return if has_more { Err(Unreadable::Altered.into()) } else { Ok(None) };
        }
        let frame = take(&mut self.input, FRAME_BYTES).await?;
        let length = u32::from_be_bytes([frame[4], frame[5], frame[6], frame[7]]) as usize;
        if length > CHUNK_BYTES {
            return Err(Unreadable::Altered.into());
        }
        if frame[..4] != self.number.to_be_bytes() {
            return Err(Unreadable::OutOfOrder.into());
        }
        let mut chunk = take(&mut self.input, length + TAG_BYTES).await?;
        let nonce = self.next_nonce()?;
        self.cipher.open_in_place(nonce, Aad::from(&frame), &mut chunk).map_err(|_| Unreadable::Altered)?;
        chunk.truncate(length);
        self.has_ended = frame[8] == 1;
        Ok(Some((chunk.into(), self)))
    }

    /// Each file has a key of its own, so a chunk's number is a nonce that is used once.
    fn next_nonce(&mut self) -> io::Result<Nonce> {
        let mut nonce = [0; 12];
        nonce[8..].copy_from_slice(&self.number.to_be_bytes());
        self.number = self.number.checked_add(1).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(Nonce::assume_unique_for_key(nonce))
    }
}

fn preceded(start: Vec<u8>, rest: Pieces) -> Pieces {
    stream::iter([Ok(Bytes::from(start))]).chain(rest).boxed()
}

async fn take(input: &mut (impl AsyncRead + Unpin), length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    input.read_exact(&mut bytes).await.map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => Unreadable::CutShort.into(),
        _ => error,
    })?;
    Ok(bytes)
}

fn failed(_: aws_lc_rs::error::Unspecified) -> io::Error {
    io::Error::other("the cipher failed")
}

#[cfg(test)]
mod tests {
    use super::*;

    const START_BYTES: usize = FIRST_LINE.len() + SALT_BYTES + CHECK_BYTES;
    const SEALED_CHUNK_BYTES: usize = FRAME_BYTES + CHUNK_BYTES + TAG_BYTES;

    async fn through(transform: impl FnOnce(Pieces) -> Pieces, bytes: &[u8]) -> Result<Vec<u8>, Unreadable> {
        let output =
            transform(preceded(bytes.to_vec(), stream::empty().boxed())).try_collect::<Vec<Bytes>>().await;
        output.map(|pieces| pieces.concat()).map_err(|error| Unreadable::behind(&error.into()).unwrap())
    }

    async fn encrypt(plain: &[u8]) -> Vec<u8> {
        through(|plain| Key([1; 32]).encrypt("a", plain), plain).await.unwrap()
    }

    async fn decrypt(sealed: &[u8]) -> Result<Vec<u8>, Unreadable> {
        through(|sealed| Key([1; 32]).decrypt("a", sealed), sealed).await
    }

    #[tokio::test]
    async fn a_file_of_any_length_comes_back_and_is_never_encrypted_alike_twice() {
        for length in [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1] {
            let plain = vec![7; length];
            let sealed = encrypt(&plain).await;
            assert!(decrypt(&sealed).await.unwrap() == plain);
            assert!(sealed[START_BYTES..] != encrypt(&plain).await[START_BYTES..]);
        }
    }

    #[tokio::test]
    async fn a_file_that_is_cut_or_changed_anywhere_is_refused() {
        let sealed = encrypt(b"some words").await;
        for at in 0..sealed.len() {
            assert_eq!(decrypt(&sealed[..at]).await, Err(Unreadable::CutShort));
            let mut changed = sealed.clone();
            changed[at] ^= 1;
            assert!(decrypt(&changed).await.is_err(), "at {at}");
        }
        assert_eq!(decrypt(&[&sealed[..], &b"more"[..]].concat()).await, Err(Unreadable::Altered));
    }

    #[tokio::test]
    async fn a_wrong_key_a_wrong_name_and_chunks_that_are_moved_or_dropped_each_have_their_error() {
        let sealed = encrypt(&vec![7; 2 * CHUNK_BYTES]).await;
        let (start, chunks) = sealed.split_at(START_BYTES);
        let [first, second, last] = Vec::from_iter(chunks.chunks(SEALED_CHUNK_BYTES))[..] else { panic!() };
        assert_eq!(decrypt(&[start, second, first, last].concat()).await.err(), Some(Unreadable::OutOfOrder));
        assert_eq!(decrypt(&[start, first, last].concat()).await.err(), Some(Unreadable::OutOfOrder));
        assert_eq!(decrypt(&[start, first, second].concat()).await.err(), Some(Unreadable::CutShort));
        let renumbered = [start, &first[..FRAME_BYTES], &second[FRAME_BYTES..], second, last].concat();
        assert_eq!(decrypt(&renumbered).await.err(), Some(Unreadable::Altered));
        assert_eq!(
            through(|it| Key([2; 32]).decrypt("a", it), &sealed).await.err(),
            Some(Unreadable::WrongKey)
        );
        assert_eq!(
            through(|it| Key([1; 32]).decrypt("b", it), &sealed).await.err(),
            Some(Unreadable::Altered)
        );
    }
}
