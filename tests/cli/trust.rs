//! `AWS_CA_BUNDLE`, against a TLS server on this machine.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::stage::{Outcome, command, finish};

const REFUSAL: &str = "<Response><Errors><Error><Code>HeardOverTls</Code></Error></Errors></Response>";

/// Refuses every call, for EC2 and for the JSON services alike. Answers with its URL and its certificate.
fn serve() -> (String, String) {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
    let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![own.cert.der().clone()], key.into()).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
            std::thread::spawn(move || {
                let mut request = [0; 8192];
                let length = stream.read(&mut request)?;
                let is_json = String::from_utf8_lossy(&request[..length]).contains("amz-json");
                let body = if is_json { r#"{"__type":"HeardOverTls"}"# } else { REFUSAL };
                write!(stream, "HTTP/1.1 400 No\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())?;
                stream.flush()?;
                std::io::copy(&mut stream, &mut std::io::sink())
            });
        }
    });
    (url, own.cert.pem())
}

fn catalog(endpoint: &str, bundle: Option<&str>) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ca.pem");
    bundle.into_iter().for_each(|text| std::fs::write(&path, text).unwrap());
    let mut command = command("catalog --region us-east-1");
    command.envs([("AWS_ENDPOINT_URL", endpoint), ("AWS_ACCESS_KEY_ID", "dummy"), ("AWS_SECRET_ACCESS_KEY", "dummy")]);
    finish(command.env("HOME", folder.path()).env("AWS_CA_BUNDLE", &path), "")
}

#[test]
fn an_endpoint_is_trusted_by_the_bundle() {
    let (url, certificate) = serve();
    let outcome = catalog(&url, Some(&certificate));
    assert!(outcome.err.contains("HeardOverTls"), "{outcome:?}");
}

#[test]
fn a_bundle_that_cannot_be_used_is_named() {
    let malformed = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for (bundle, cause) in [(None, "No such file"), (Some("hello"), "no certificate"), (Some(malformed), "malformed")] {
        let outcome = catalog("https://127.0.0.1:0", bundle);
        assert!(
            outcome.code != 0 && outcome.err.contains("AWS_CA_BUNDLE") && outcome.err.contains(cause),
            "{outcome:?}"
        );
    }
}
