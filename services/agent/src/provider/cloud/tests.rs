//! No test here opens a socket: the only way out that reqsign is given answers from memory.

use std::sync::Arc;

use bytes::Bytes;
use everturn_contracts::{
    cloud::{Cloud, CloudKind},
    model::Api,
};
use everturn_http::{Method, Request, Url, header::HeaderMap};
use parking_lot::Mutex;
use reqsign_aws_v4 as aws;
use reqsign_core::{Context, HttpSend, Signer, StaticEnv};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Identity, context::AwsLc, identity::aws_signer};

const BEDROCK: &str = "https://bedrock-runtime.eu-west-1.amazonaws.com";

/// Answers for every cloud's metadata service, and records what it was asked for.
#[derive(Clone, Debug, Default)]
struct Metadata(Arc<Mutex<Vec<String>>>);

impl HttpSend for Metadata {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        self.0.lock().push(request.uri().to_string());
        let answer = json!({
            "access_token": "operators-token", "token_type": "Bearer", "expires_in": 3600, "expires_on": "4102444800",
            "AccessKeyId": "OPERATOR", "SecretAccessKey": "secret", "Token": "operators-token",
            "Expiration": "2100-01-01T00:00:00Z",
        });
        Ok(http::Response::new(answer.to_string().into()))
    }
}

fn cloud(kind: CloudKind) -> Cloud {
    Cloud { kind, region: None, application: None, operator_identity: true }
}

fn context(metadata: &Metadata) -> Context {
    let variables = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://127.0.0.1:1/aws"),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:1"),
        ("AZURE_IMDS_ENDPOINT", "http://127.0.0.1:1/azure"),
        ("GCE_METADATA_HOST", "127.0.0.1:1"),
    ];
    let envs = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    Context::new()
        .with_crypto(AwsLc)
        .with_http_send(metadata.clone())
        .with_env(StaticEnv { home_dir: None, envs })
}

async fn signed(identity: &Identity, url: &Url) -> HeaderMap {
    let mut request = Request::new(Method::POST, url.clone());
    identity.sign(&mut request).await.unwrap();
    request.headers
}

#[tokio::test]
async fn the_operators_identity_is_fetched_once_from_each_clouds_metadata_service() {
    let vertex = "https://aiplatform.googleapis.com/v1/projects/p/locations/global";
    for (kind, base, header, asked_for) in [
        (CloudKind::Bedrock, BEDROCK, "x-amz-security-token", "/aws"),
        (
            CloudKind::Azure,
            "https://shop.openai.azure.com/openai/v1",
            "authorization",
            "cognitiveservices.azure.com",
        ),
        (CloudKind::Vertex, vertex, "authorization", "/service-accounts/default/token"),
    ] {
        let (metadata, base) = (Metadata::default(), base.parse().unwrap());
        let identity = Identity::for_operator(&cloud(kind), Api::OpenAi, &base, context(&metadata)).unwrap();
        for _ in 0..2 {
            assert!(signed(&identity, &base).await[header].to_str().unwrap().ends_with("operators-token"));
        }
        assert_eq!(identity.tokens(), ["operators-token"]);
        let asked = metadata.0.lock();
        assert!(asked.iter().all(|url| url.starts_with("http://127.0.0.1:1/")), "{asked:?}");
        assert_eq!(asked.iter().filter(|url| url.contains(asked_for)).count(), 1, "{asked:?}");
    }
}

#[test]
fn the_operators_identity_is_refused_for_any_other_address() {
    let (base, context) = ("http://127.0.0.1:1".parse().unwrap(), context(&Metadata::default()));
    let error =
        Identity::for_operator(&cloud(CloudKind::Bedrock), Api::Anthropic, &base, context).err().unwrap();
    assert!(error.to_string().contains("only at the cloud's own addresses"), "{error}");
}

/// The expected signature was made by botocore's `SigV4Auth` for the same request, key and time.
#[tokio::test]
async fn a_signature_is_the_one_that_botocore_makes_for_a_model_named_by_its_arn() {
    let url = format!(
        "{BEDROCK}/model/arn:aws:bedrock:eu-west-1:1:inference-profile%2Feu.claude-v1:0/invoke-with-response-stream"
    );
    let signer = aws_signer(&cloud(CloudKind::Bedrock), &url.parse().unwrap()).unwrap();
    let key = aws::StaticCredentialProvider::new("AKID", "secret").with_session_token("session");
    let time = "2026-01-02T03:04:05Z".parse().unwrap();
    let signer = Signer::new(Context::new().with_crypto(AwsLc), key, signer.with_time(time));
    let (mut parts, ()) =
        http::Request::post(url).header("content-type", "application/json").body(()).unwrap().into_parts();
    parts.extensions.insert(aws::PayloadHash::new(hex::encode(Sha256::digest("{}"))).unwrap());
    signer.sign(&mut parts, None).await.unwrap();
    assert_eq!(
        parts.headers["authorization"].to_str().unwrap(),
        "AWS4-HMAC-SHA256 Credential=AKID/20260102/eu-west-1/bedrock/aws4_request, \
         SignedHeaders=content-type;host;x-amz-content-sha256;x-amz-date;x-amz-security-token, \
         Signature=983b2c417b1629af3fc703e1cf0d47cb37f5551c44720210558db7d1b3e75e0f"
    );
}
