//! The certificate authorities that AWS's endpoints are trusted by. The SDK does not read `AWS_CA_BUNDLE` itself.

use std::error::Error;
use std::path::{Path, PathBuf};

use aws_sdk_ec2::config::SharedHttpClient;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_http_client::{Builder, ConnectorBuilder};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

#[derive(Debug, thiserror::Error)]
#[error("cannot use AWS_CA_BUNDLE {}: {cause}", path.display())]
pub struct CaBundleError {
    path: PathBuf,
    cause: String,
}

/// `None` when there is no bundle, and the SDK's own client will do.
pub fn http_client() -> Result<Option<SharedHttpClient>, CaBundleError> {
    let Some(path) = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()).map(PathBuf::from) else {
        return Ok(None);
    };
    let context = trusting(&path).map_err(|cause| CaBundleError { cause: cause.to_string(), path })?;
    // The SDK builds its own client in this way. The plainer `build_https` would ignore `HTTPS_PROXY`.
    Ok(Some(Builder::new().build_with_connector_fn(move |settings, components| {
        let connector = ConnectorBuilder::default().tls_provider(Provider::Rustls(CryptoMode::AwsLc));
        let mut connector = connector.tls_context(context.clone()).proxy_config(ProxyConfig::from_env());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.build()
    })))
}

/// As in the AWS CLI, the bundle takes the place of the system's authorities.
fn trusting(path: &Path) -> Result<TlsContext, Box<dyn Error>> {
    let pem = std::fs::read(path)?;
    // The SDK parses it only at the first call, and panics if it cannot.
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(&pem) {
        let certificate = certificate.map_err(|error| format!("it is not PEM: {error}"))?;
        roots.add(certificate).map_err(|_| format!("its certificate number {} is malformed", roots.len() + 1))?;
    }
    if roots.is_empty() {
        return Err("it holds no certificate in PEM".into());
    }
    Ok(TlsContext::builder().with_trust_store(TrustStore::empty().with_pem_certificate(pem)).build()?)
}
