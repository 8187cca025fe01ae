//! Loads the files of a prompt. An image that is too large is scaled once, and the copy is cached beside the
//! conversation's checkpoints, so it is removed with the conversation and every worker finds it.

use std::sync::Arc;

use bytes::Bytes;
use everturn_contracts::{
    conversation::File,
    limits,
    upload::{COMMON_IMAGES, PDF, true_type},
};
use everturn_sdk::{Failure, Growing, text};
use image::ImageError;
use tokio::sync::Mutex;

use super::prompt::PromptSource;
use crate::model::{ImageHeader, damaged};

/// Providers refuse a request much larger than this, so the oldest files are left out.
pub(super) const FILE_BYTES: u64 = 12 << 20;
/// The version of the cached copies. Raise it when images are scaled differently.
const SCALING_VERSION: u32 = 1;
/// Scaling one image may take this many eighths of the process's memory.
const SCALING_EIGHTHS: u64 = 3;

pub(super) enum Loaded {
    Shown(Bytes),
    /// No model can be shown it, for a cause that completes the sentence "It …".
    Unfit(String),
    /// Newer files have taken the room, or it was removed.
    LeftOut,
}

/// A process scales one image at a time, so photos take one core at most, and their pixels are never in memory together.
#[derive(Default)]
struct ScalingLock(Arc<Mutex<()>>);

/// Loads a file, and takes its size from the room that is left in the request.
pub(super) async fn load(source: &impl PromptSource, file: &File, room: &mut u64) -> Result<Loaded, Failure> {
    if *room == 0 {
        return Ok(Loaded::LeftOut);
    }
    let loaded = if !text::is_textual(&file.media_type) && text::essence(&file.media_type) != PDF {
        Box::pin(load_binary(source, file)).await?
    } else if file.blob.bytes > FILE_BYTES {
        too_large()
    } else if file.blob.bytes > *room {
        *room = 0;
        Loaded::LeftOut
    } else {
        source.blob(&file.blob).await?.map_or(Loaded::LeftOut, Loaded::Shown)
    };
    // A file that could never be shown takes no room from the others.
    let Loaded::Shown(bytes) = &loaded else { return Ok(loaded) };
    let left = room.checked_sub(bytes.len() as u64);
    *room = left.unwrap_or(0);
    Ok(if left.is_some() { loaded } else { Loaded::LeftOut })
}

fn too_large() -> Loaded {
    Loaded::Unfit(format!("is larger than the {FILE_BYTES} bytes that a request may hold"))
}

/// Loads a file that may be an image, whatever its sender has called it.
async fn load_binary(source: &impl PromptSource, file: &File) -> Result<Loaded, Failure> {
    let (blob, name) = (&file.blob, format!("image-{}", file.blob.digest));
    let stream = source.store().open_incarnation(source.stream(), blob.incarnation);
    // A cache that cannot be read is a miss.
    let cached = stream.raw().load_derived(&name, SCALING_VERSION).await.ok().flatten();
    if let Some(cached) = cached {
        return Ok(match true_type(&cached) {
            Some(_) => Loaded::Shown(cached.into()),
            None => Loaded::Unfit(String::from_utf8_lossy(&cached).into_owned()),
        });
    }
    let budget = source.store().host().budget();
    let mut memory = budget.growing(source.stream().project());
    if blob.bytes > limits::IMAGE_BYTES as u64 {
        memory.grow_to(blob.bytes).await;
    }
    let Some(bytes) = source.blob(blob).await? else { return Ok(Loaded::LeftOut) };
    let converted = match true_type(&bytes) {
        Some(found) if COMMON_IMAGES.contains(&found) => match ImageHeader::read(&bytes) {
            Ok(header) if header.fits(bytes.len()) => return Ok(Loaded::Shown(bytes)),
            Ok(header) if header.pixels() > limits::IMAGE_PIXELS => Err(format!(
                "has {} by {} pixels, and the limit is {} in all",
                header.width,
                header.height,
                limits::IMAGE_PIXELS
            )),
            // This is not cached, so that more memory mends it.
            Ok(header) if header.memory_to_scale(&bytes) > budget.total() / 8 * SCALING_EIGHTHS => {
                return Ok(Loaded::Unfit(format!(
                    "has {} by {} pixels, and scaling it needs a higher EVERTURN_MEMORY_MIB",
                    header.width, header.height
                )));
            }
            Ok(header) => scale(source, header, bytes, memory).await,
            Err(error @ ImageError::Limits(_)) => Err(damaged(error)),
            // The provider's decoder may be more forgiving.
            Err(_) if bytes.len() <= limits::IMAGE_BYTES => return Ok(Loaded::Shown(bytes)),
            Err(error) => Err(damaged(error)),
        },
        Some(found) if found != PDF => {
            Err(format!("is {found}, which models do not take; send a JPEG or a PNG"))
        }
        None if text::essence(&file.media_type).starts_with("image/") => {
            Err("is not a PNG, JPEG, WebP or GIF image".to_owned())
        }
        _ if blob.bytes > FILE_BYTES => return Ok(too_large()),
        _ => return Ok(Loaded::Shown(bytes)),
    };
    // The cause of a failure is cached too, and is told from an image by having no image's signature.
    let kept = converted.as_ref().map_or_else(|cause| cause.as_bytes(), |image| &image[..]);
    if let Err(error) = stream.raw().save_derived(&name, SCALING_VERSION, blob.incarnation, kept).await {
        tracing::debug!(stream = %source.stream(), %error, "a scaled image was not cached");
    }
    Ok(converted.map_or_else(Loaded::Unfit, Loaded::Shown))
}

async fn scale(
    source: &impl PromptSource,
    header: ImageHeader,
    bytes: Bytes,
    mut memory: Growing,
) -> Result<Bytes, String> {
    memory.grow_to(header.memory_to_scale(&bytes)).await;
    let lock = source.store().raw().attached::<ScalingLock>().0.clone();
    let alone = lock.lock_owned().await;
    let scaling = tokio::task::spawn_blocking(move || {
        // A cancelled attempt cannot stop this thread, so the thread holds the lock and the memory.
        let _held = (alone, memory);
        header.scale(&bytes)
    });
    tracing::debug!(stream = %source.stream(), "scaling an image");
    scaling.await.unwrap_or_else(|_| Err("cannot be decoded".to_owned()))
}
