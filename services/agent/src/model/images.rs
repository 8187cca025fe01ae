//! Scales an image to a size that every provider takes. This is slow work, for a thread that may block.

use std::io::Cursor;

use bytes::Bytes;
use everturn_contracts::limits::{self, MIB};
use image::{
    DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, Limits, RgbImage,
    codecs::jpeg::JpegEncoder, metadata::Orientation,
};

/// The qualities of JPEG that are tried in turn. At the last one, even pure noise is small enough.
const QUALITIES: [u8; 3] = [85, 60, 30];
/// The most that an image's header may unpack to. A PNG's may hold compressed text and a colour profile.
const HEADER_BYTES: u64 = 8 * MIB as u64;

/// What an image's header says of it.
pub(crate) struct ImageHeader {
    format: ImageFormat,
    pub width: u32,
    pub height: u32,
    orientation: Orientation,
    bytes_per_pixel: u64,
}

impl ImageHeader {
    /// Reads the header, and decodes no pixel.
    pub fn read(bytes: &[u8]) -> ImageResult<Self> {
        let format = image::guess_format(bytes)?;
        let (mut reader, mut limits) =
            (ImageReader::with_format(Cursor::new(bytes), format), Limits::default());
        limits.max_alloc = Some(HEADER_BYTES);
        reader.limits(limits);
        let mut decoder = reader.into_decoder()?;
        let ((width, height), bytes_per_pixel) =
            (decoder.dimensions(), decoder.color_type().bytes_per_pixel().into());
        let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
        Ok(Self { format, width, height, orientation, bytes_per_pixel })
    }

    /// Returns whether a file of this size can be sent as it is. Providers ignore an image's EXIF orientation, so one
    /// that has to be turned cannot.
    pub fn fits(&self, file_bytes: usize) -> bool {
        file_bytes <= limits::IMAGE_BYTES
            && self.width.max(self.height) <= limits::IMAGE_SIDE_PIXELS
            && self.orientation == Orientation::NoTransforms
    }

    pub fn pixels(&self) -> u64 {
        u64::from(self.width) * u64::from(self.height)
    }

    /// Returns about the most memory that scaling the image takes, with the file itself.
    pub fn memory_to_scale(&self, bytes: &[u8]) -> u64 {
        let is_decoded_in_place =
            self.format == ImageFormat::Png || (self.format == ImageFormat::Jpeg && has_one_scan(bytes));
        let decoded =
            self.pixels().saturating_mul(self.bytes_per_pixel * if is_decoded_in_place { 1 } else { 3 });
        let scaled = self.pixels().min(u64::from(limits::IMAGE_SIDE_PIXELS).pow(2));
        // The scaled copy is made beside the decoded image, which is gone before the further copies are.
        let peak =
            decoded.saturating_add(scaled * self.bytes_per_pixel).max(scaled * (self.bytes_per_pixel + 8));
        peak.saturating_add(2 * bytes.len() as u64)
    }

    /// Returns an upright JPEG that fits. Of an animation, it keeps the first frame. An error completes the sentence
    /// "It …".
    pub fn scale(&self, bytes: &[u8]) -> Result<Bytes, String> {
        let side = limits::IMAGE_SIDE_PIXELS;
        let mut image = image::load_from_memory_with_format(bytes, self.format).map_err(damaged)?;
        if image.width().max(image.height()) > side {
            image = image.thumbnail(side, side);
        }
        image.apply_orientation(self.orientation);
        let image = on_white(image);
        for quality in QUALITIES {
            let mut jpeg = Vec::new();
            JpegEncoder::new_with_quality(&mut jpeg, quality).encode_image(&image).map_err(damaged)?;
            if jpeg.len() <= limits::IMAGE_BYTES {
                return Ok(jpeg.into());
            }
        }
        Err(format!("cannot be made smaller than {} bytes", limits::IMAGE_BYTES))
    }
}

pub(crate) fn damaged(error: image::ImageError) -> String {
    format!("cannot be decoded ({error})")
}

/// Returns whether a JPEG has all its data in one scan. The decoder keeps every coefficient of any other, such as a
/// progressive one, which takes twice the memory of its pixels.
fn has_one_scan(jpeg: &[u8]) -> bool {
    let (mut rest, mut components) = (jpeg.get(2..).unwrap_or_default(), None);
    while let [0xFF, marker, high, low, body @ ..] = rest {
        match marker {
            // These begin a sequential frame, and a scan.
            0xC0 | 0xC1 => components = body.get(5),
            0xDA => return components.is_some() && components == body.first(),
            _ => {}
        }
        rest = rest.get(2 + usize::from(u16::from_be_bytes([*high, *low]))..).unwrap_or_default();
    }
    false
}

/// Lays an image on white. JPEG has no transparency, and transparent pixels are mostly black beneath it.
fn on_white(image: DynamicImage) -> RgbImage {
    if !image.color().has_alpha() {
        return image.into_rgb8();
    }
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0;
        let blend = |value: u8| 255 - (u16::from(255 - value) * u16::from(alpha) / 255) as u8;
        [blend(red), blend(green), blend(blue)].into()
    })
}
