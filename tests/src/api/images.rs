//! Tests what a model is sent of an image.

use std::io::Cursor;

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_fakes::{FakeModel, Reply, ToolReply};
use image::{DynamicImage, ImageFormat, RgbImage, RgbaImage};
use serde_json::json;

use super::{
    desk::{Desk, text},
    uploads::{upload, with_upload},
};
use crate::support::{brokers::Brokers, installation::Installation, program::Program};

fn encoded(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.into().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

/// Returns a JPEG whose left half is red and whose right half is blue.
fn jpeg(width: u32, height: u32) -> Vec<u8> {
    let colour = |x, _| if x < width / 2 { [255, 0, 0] } else { [0, 0, 255] }.into();
    encoded(RgbImage::from_fn(width, height, colour), ImageFormat::Jpeg)
}

/// Adds the EXIF orientation 6, with which a phone says that its photo must be turned clockwise.
fn held_upright(jpeg: &[u8]) -> Vec<u8> {
    let exif = b"\xFF\xE1\0\x22Exif\0\0MM\0\x2A\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    [&jpeg[..2], exif, &jpeg[2..]].concat()
}

/// Makes a JPEG's header state another size.
fn claiming(mut jpeg: Vec<u8>, side: u16) -> Vec<u8> {
    let frame = jpeg.windows(2).position(|marker| marker == [0xFF, 0xC0]).unwrap();
    jpeg[frame + 5..frame + 9].copy_from_slice(&side.to_be_bytes().repeat(2));
    jpeg
}

/// Returns the images in the last request to the model.
fn sent(model: &FakeModel) -> Vec<Vec<u8>> {
    let body = model.requests().pop().unwrap().body.to_string();
    let data = body.split(";base64,").skip(1).map(|rest| rest.split('"').next().unwrap());
    data.map(|data| BASE64_STANDARD.decode(data).unwrap()).collect()
}

fn decoded(bytes: &[u8]) -> RgbImage {
    image::load_from_memory(bytes).unwrap().into_rgb8()
}

#[tokio::test]
async fn a_photo_is_scaled_and_turned_upright_once_and_a_small_image_is_sent_as_it_is() {
    let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
    let agent =
        || Program::spawn(site.command("everturn-agent").env("RUST_LOG", "info,everturn_agent=debug"));
    let (mut first, (_gateway, api)) = (agent(), site.gateway().await);
    let ask = async |bytes: Vec<u8>| {
        let turn = api.ask("c", with_upload(&upload(&api, "c", "image/jpeg", bytes).await)).await;
        assert!(turn["status"] == "succeeded" && turn.get("warnings").is_none(), "{turn}");
        sent(&site.model).pop().unwrap()
    };
    // Phones put a short film behind the picture.
    let photo = decoded(&ask([held_upright(&jpeg(4000, 64)), vec![0; 5 << 20]].concat()).await);
    assert_eq!(photo.dimensions(), (32, 2000));
    assert!(photo.get_pixel(16, 100)[0] > 200 && photo.get_pixel(16, 1900)[2] > 200);
    assert_eq!(decoded(&ask(held_upright(&jpeg(64, 32))).await).dimensions(), (32, 64));
    assert_eq!(ask(jpeg(64, 32)).await, jpeg(64, 32));
    for format in [ImageFormat::Png, ImageFormat::WebP, ImageFormat::Gif] {
        let clear = decoded(&ask(encoded(RgbaImage::new(2500, 10), format)).await);
        assert_eq!((clear.dimensions(), clear.get_pixel(0, 0).0), ((2000, 8), [255; 3]), "{format:?}");
    }
    let before = sent(&site.model);
    first.kill().await;
    let second = agent();
    api.ask("c", json!({"text": "And now?"})).await;
    assert_eq!(sent(&site.model), before);
    assert_eq!([first, second].map(|agent| agent.output().matches("scaling an image").count()), [5, 0]);
}

#[tokio::test]
async fn an_image_that_cannot_be_shown_leaves_a_note_and_one_warning_and_a_tools_image_is_scaled_too() {
    let desk = Desk::open(json!({})).await;
    let (api, model) = (&desk.api, &desk.site.model);
    let heic = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic".to_vec();
    let mut cut = encoded(RgbImage::new(2500, 10), ImageFormat::Png);
    cut.truncate(60);
    for (media_type, bytes, cause) in [
        ("image/heic", heic.clone(), "is image/heic, which models do not take"),
        ("image/jpeg", claiming(jpeg(8, 8), 60_000), "has 60000 by 60000 pixels, and the limit is"),
        ("image/png", cut, "cannot be decoded"),
    ] {
        let turn = api.ask("c", with_upload(&upload(api, "c", media_type, bytes).await)).await;
        let warnings = turn["warnings"].as_array().unwrap();
        assert!(warnings.len() == 1 && text(&warnings[0]["message"]).contains(cause), "{turn}");
        assert!(sent(model).is_empty() && model.requests().pop().unwrap().last_user_text().contains(cause));
    }

    desk.tool.script([
        ToolReply::ok(jpeg(4000, 16)).with_header("content-type", "image/jpeg"),
        ToolReply::ok(heic).with_header("content-type", "image/heic"),
    ]);
    model.script(Reply::call("refund", json!({"cents": 1})));
    model.script(Reply::call("refund", json!({"cents": 2})));
    let turn = api.ask("d", json!({"text": "Show me"})).await;
    assert_eq!(Vec::from_iter(sent(model).iter().map(|image| decoded(image).dimensions())), [(2000, 8)]);
    assert!(
        desk.told().contains("models do not take") && turn["warnings"][0]["code"] == "file_unreadable",
        "{turn}"
    );
}
