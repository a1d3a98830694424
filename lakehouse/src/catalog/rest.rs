//! The client for an Iceberg REST catalog.
//!
//! It never repeats a request itself. A commit that got no answer, or a server's error for one, may
//! have been applied, and only the caller can find out.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use iceberg::{NamespaceIdent, TableIdent};
use iceberg_catalog_rest::{
    CommitTableRequest, CreateNamespaceRequest, CreateTableRequest, ErrorModel, LoadTableResult,
};
use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder, StatusCode, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use url::{Url, form_urlencoded};

use super::{Catalog, CatalogResult, Commit, Failure, LoadedTable};
use crate::store::{Properties, cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How much of a reply that is not an Iceberg error is quoted.
const QUOTED_CHARS: usize = 200;

pub struct RestOptions {
    pub uri: Url,
    pub warehouse: Option<String>,
    /// Sent with every request; the bearer token is among them.
    pub headers: HeaderMap,
    /// Whether to ask the catalog for keys to each table's storage.
    pub vended_credentials: bool,
}

pub struct RestCatalog {
    options: RestOptions,
    session: OnceCell<Session>,
}

/// What the catalog's configuration settles.
struct Session {
    client: Client,
    /// The URL of `/v1/{prefix}/namespaces`.
    namespaces: String,
    separator: String,
    properties: Properties,
}

#[derive(Deserialize)]
struct Config {
    defaults: Option<Properties>,
    overrides: Option<Properties>,
}

#[derive(Deserialize)]
struct ErrorReply {
    error: ErrorModel,
}

impl RestCatalog {
    pub fn new(options: RestOptions) -> Self {
        Self { options, session: OnceCell::new() }
    }

    async fn session(&self) -> CatalogResult<&Session> {
        self.session.get_or_try_init(|| self.connect()).await
    }

    async fn connect(&self) -> CatalogResult<Session> {
        let client = Client::builder()
            .user_agent(concat!("frazil/", env!("CARGO_PKG_VERSION")))
            .default_headers(self.options.headers.clone())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            // A redirect turns a commit into a GET, whose success would pass for the commit's.
            .redirect(redirect::Policy::none())
            .build()
            .map_err(|error| Failure::Unavailable.because(cause(&error)))?;
        let uri = self.options.uri.as_str().trim_end_matches('/');
        let mut request = client.get(format!("{uri}/v1/config"));
        if let Some(warehouse) = &self.options.warehouse {
            request = request.query(&[("warehouse", warehouse)]);
        }
        let config: Config = self.fetch(request, Failure::Invalid).await?;

        let overrides = config.overrides.unwrap_or_default();
        let uri = overrides.get("uri").map_or(uri, |uri| uri.trim_end_matches('/')).to_owned();
        let mut properties = config.defaults.unwrap_or_default();
        properties.extend(overrides);
        let namespaces = match properties.get("prefix").map(|prefix| prefix.trim_matches('/')) {
            None | Some("") => format!("{uri}/v1/namespaces"),
            Some(prefix) => format!("{uri}/v1/{prefix}/namespaces"),
        };
        let separator = properties.get("namespace-separator").map_or("%1F", String::as_str).into();
        Ok(Session { client, namespaces, separator, properties })
    }

    async fn fetch<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
        not_found: Failure,
    ) -> CatalogResult<T> {
        let body = self.send(request, not_found, Failure::Invalid).await?;
        serde_json::from_slice(&body).map_err(|error| {
            Failure::Invalid.because(format_args!("{self} sent a reply that is not valid: {error}"))
        })
    }

    /// Sends a request for which 404 means `not_found`, and 409 means `conflict`.
    async fn send(
        &self,
        request: RequestBuilder,
        not_found: Failure,
        conflict: Failure,
    ) -> CatalogResult<Bytes> {
        let lost = |error: reqwest::Error| {
            let (failure, what) = match error.is_connect() || error.is_builder() {
                true => (Failure::Unavailable, "could not reach"),
                false => (Failure::OutcomeUnknown, "got no answer from"),
            };
            failure.because(format_args!("{what} {self}: {}", cause(&error.without_url())))
        };
        let response = request.send().await.map_err(lost)?;
        let status = response.status();
        let body = response.bytes().await.map_err(lost)?;
        let failure = match status {
            _ if status.is_success() => return Ok(body),
            StatusCode::NOT_FOUND => not_found,
            StatusCode::CONFLICT => conflict,
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Failure::Denied,
            StatusCode::NOT_ACCEPTABLE => Failure::Unsupported,
            StatusCode::TOO_MANY_REQUESTS => Failure::Unavailable,
            StatusCode::REQUEST_TIMEOUT => Failure::OutcomeUnknown,
            _ if status.is_client_error() => Failure::Invalid,
            _ => Failure::OutcomeUnknown,
        };
        let reason = match serde_json::from_slice::<ErrorReply>(&body) {
            Ok(reply) => reply.error.message,
            Err(_) => String::from_utf8_lossy(&body).trim().chars().take(QUOTED_CHARS).collect(),
        };
        Err(failure.because(format_args!("{self} answered {status}: {reason}")))
    }
}

/// Names the catalog without any password in its URI.
impl std::fmt::Display for RestCatalog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let uri = &self.options.uri;
        let path = uri.path().trim_end_matches('/');
        write!(f, "the Iceberg catalog at {}{path}", uri.origin().ascii_serialization())
    }
}

impl Session {
    fn tables_url(&self, namespace: &NamespaceIdent) -> String {
        let levels: Vec<_> = namespace.iter().map(|level| escape(level)).collect();
        format!("{}/{}/tables", self.namespaces, levels.join(&self.separator))
    }

    fn table_url(&self, name: &TableIdent) -> String {
        format!("{}/{}", self.tables_url(&name.namespace), escape(&name.name))
    }
}

/// Escapes `+` and spaces both, since servers disagree on what a bare `+` in a path means.
fn escape(name: &str) -> String {
    form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>().replace('+', "%20")
}

#[async_trait]
impl Catalog for RestCatalog {
    async fn create_namespace(&self, name: &NamespaceIdent) -> CatalogResult<()> {
        let session = self.session().await?;
        let body =
            CreateNamespaceRequest { namespace: name.clone(), properties: Properties::new() };
        let request = session.client.post(&session.namespaces).json(&body);
        self.send(request, Failure::NoSuchNamespace, Failure::AlreadyExists).await.map(drop)
    }

    async fn create_table(
        &self,
        namespace: &NamespaceIdent,
        request: CreateTableRequest,
    ) -> CatalogResult<()> {
        let session = self.session().await?;
        let request = session.client.post(session.tables_url(namespace)).json(&request);
        self.send(request, Failure::NoSuchNamespace, Failure::AlreadyExists).await.map(drop)
    }

    async fn load_table(&self, name: &TableIdent) -> CatalogResult<LoadedTable> {
        let session = self.session().await?;
        let mut request = session.client.get(session.table_url(name));
        if self.options.vended_credentials {
            request = request.header("X-Iceberg-Access-Delegation", "vended-credentials");
        }
        let table: LoadTableResult = self.fetch(request, Failure::NoSuchTable).await?;

        let mut storage = session.properties.clone();
        storage.extend(table.config);
        let location = format!("{}/", table.metadata.location());
        let credentials = (table.storage_credentials.into_iter().flatten())
            .filter(|credentials| location.starts_with(&credentials.prefix))
            .max_by_key(|credentials| credentials.prefix.len());
        storage.extend(credentials.into_iter().flat_map(|credentials| credentials.config));
        Ok(LoadedTable { metadata: table.metadata, storage })
    }

    async fn commit(&self, name: &TableIdent, commit: Commit) -> CatalogResult<()> {
        let session = self.session().await?;
        let Commit { requirements, updates } = commit;
        let body = CommitTableRequest { identifier: Some(name.clone()), requirements, updates };
        let request = session.client.post(session.table_url(name)).json(&body);
        self.send(request, Failure::NoSuchTable, Failure::Conflict).await.map(drop)
    }
}
