//! Reads a response's body within limits.

use std::time::Duration;

use bytes::Bytes;
use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use tokio::time::timeout;

use crate::{Limits, SendError};

/// The body of a response, which has not been read yet.
pub struct Body(BoxStream<'static, Result<Bytes, SendError>>);

/// As much of a body as could be read.
#[derive(Debug)]
pub struct Collected {
    /// The whole body, or its beginning if there is an error.
    pub bytes: Bytes,
    /// The reason why the rest of the body was not read.
    pub error: Option<SendError>,
}

impl Body {
    /// Makes a body that arrives in pieces.
    pub fn from_stream(chunks: impl Stream<Item = Result<Bytes, SendError>> + Send + 'static) -> Self {
        Self(chunks.fuse().boxed())
    }

    /// Waits for at most `time` for the next piece. Returns `None` at the end of the body.
    pub async fn chunk(&mut self, time: Duration) -> Result<Option<Bytes>, SendError> {
        timeout(time, self.0.next()).await.map_err(|_| SendError::TimedOut(time))?.transpose()
    }

    /// Reads until the body ends, the connection breaks, or one of the limits is reached.
    pub async fn collect(mut self, limits: Limits) -> Collected {
        let mut bytes = Vec::new();
        let reading = async {
            while let Some(chunk) = self.0.next().await.transpose()? {
                let room = limits.body_bytes - bytes.len();
                bytes.extend_from_slice(&chunk[..chunk.len().min(room)]);
                if chunk.len() > room {
                    return Err(SendError::TooLarge(limits.body_bytes));
                }
            }
            Ok(())
        };
        let error =
            timeout(limits.time, reading).await.unwrap_or(Err(SendError::TimedOut(limits.time))).err();
        Collected { bytes: bytes.into(), error }
    }
}

impl<T: Into<Bytes>> From<T> for Body {
    fn from(bytes: T) -> Self {
        Self::from_stream(stream::iter([Ok(bytes.into())]))
    }
}
