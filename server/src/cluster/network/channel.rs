//! A connection between nodes, with or without TLS. Whoever uses it gets a plain socket either way.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, ServerConfig, SignatureScheme};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::tls::Stream;

const EXPORTER_LABEL: &[u8] = b"EXPORTER-frazil-cluster";
const COPY_BYTES: usize = 64 << 10;

pub enum Channel {
    Plain(TcpStream),
    Encrypted(Box<dyn Stream>),
}

impl Channel {
    pub fn stream(&mut self) -> &mut dyn Stream {
        match self {
            Self::Plain(tcp) => tcp,
            Self::Encrypted(tls) => &mut **tls,
        }
    }

    /// Timely reads and writes from two threads, which a TLS session does not allow. So a task keeps the
    /// session, and copies between it and a socket on loopback.
    pub async fn into_socket(self) -> io::Result<std::net::TcpStream> {
        let mut tls = match self {
            Self::Plain(tcp) => return tcp.into_std(),
            Self::Encrypted(tls) => tls,
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let outer = TcpStream::connect(listener.local_addr()?).await?;
        let (mut inner, caller) = listener.accept().await?;
        if caller != outer.local_addr()? {
            return Err(io::Error::other("another program has connected to a private port"));
        }
        inner.set_nodelay(true).and(outer.set_nodelay(true))?;
        tokio::spawn(async move {
            tokio::io::copy_bidirectional_with_sizes(&mut tls, &mut inner, COPY_BYTES, COPY_BYTES)
                .await
        });
        outer.into_std()
    }
}

pub struct Tls(TlsAcceptor, TlsConnector);

impl Tls {
    pub fn new(server: Arc<ServerConfig>) -> anyhow::Result<Self> {
        let provider = server.crypto_provider().clone();
        let verifier = Arc::new(AnyCertificate(provider.signature_verification_algorithms));
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_no_client_auth();
        Ok(Self(server.into(), Arc::new(client).into()))
    }

    /// Adds to `binding` a secret that only the two ends of this session have.
    pub async fn encrypt(
        &self,
        tcp: TcpStream,
        dials: bool,
        binding: &mut Vec<u8>,
    ) -> io::Result<Channel> {
        let (secret, stream): (_, Box<dyn Stream>) = if dials {
            let tls = self.1.connect(tcp.peer_addr()?.ip().into(), tcp).await?;
            (tls.get_ref().1.export_keying_material([0; 32], EXPORTER_LABEL, None), Box::new(tls))
        } else {
            let tls = self.0.accept(tcp).await?;
            (tls.get_ref().1.export_keying_material([0; 32], EXPORTER_LABEL, None), Box::new(tls))
        };
        binding.extend(secret.map_err(io::Error::other)?);
        Ok(Channel::Encrypted(stream))
    }
}

/// It is the shared key that says who a peer is. See `handshake.rs`.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
