//! The built-in catalog over the Iceberg REST protocol, for other engines to read and write through.
//!
//! Lists come whole, with no page token, and every error has the body that the protocol specifies.

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use iceberg::spec::TableMetadata;
use iceberg::{NamespaceIdent, TableIdent};
use iceberg_catalog_rest::{
    CommitTableRequest, CreateNamespaceRequest, CreateTableRequest, RenameTableRequest,
    UpdateNamespacePropertiesRequest,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::builtin::metadata_json;
use super::{BuiltinCatalog, CatalogError, CatalogResult, Commit, Failure, LEVEL_SEPARATOR};

type Shared = State<Arc<BuiltinCatalog>>;
type Reply = CatalogResult<Response>;

const ENDPOINTS: [&str; 14] = [
    "GET /v1/{prefix}/namespaces",
    "POST /v1/{prefix}/namespaces",
    "GET /v1/{prefix}/namespaces/{namespace}",
    "HEAD /v1/{prefix}/namespaces/{namespace}",
    "DELETE /v1/{prefix}/namespaces/{namespace}",
    "POST /v1/{prefix}/namespaces/{namespace}/properties",
    "GET /v1/{prefix}/namespaces/{namespace}/tables",
    "POST /v1/{prefix}/namespaces/{namespace}/tables",
    "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "HEAD /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "POST /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "DELETE /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "POST /v1/{prefix}/namespaces/{namespace}/tables/{table}/metrics",
    "POST /v1/{prefix}/tables/rename",
];

pub fn rest_router(catalog: Arc<BuiltinCatalog>) -> Router {
    let namespace = get(load_namespace).head(namespace_exists).delete(drop_namespace);
    let table = get(load_table).head(table_exists).post(commit_table).delete(drop_table);
    Router::new()
        .route("/v1/config", get(config))
        .route("/v1/namespaces", get(list_namespaces).post(create_namespace))
        .route("/v1/namespaces/{namespace}", namespace)
        .route("/v1/namespaces/{namespace}/properties", post(update_namespace))
        .route("/v1/namespaces/{namespace}/tables", get(list_tables).post(create_table))
        .route("/v1/namespaces/{namespace}/tables/{table}", table)
        // Readers report their scans here. Nothing is kept.
        .route("/v1/namespaces/{namespace}/tables/{table}/metrics", post(table_exists))
        .route("/v1/tables/rename", post(rename_table))
        .fallback(|method, uri| async move { no_route(StatusCode::NOT_FOUND, &method, &uri) })
        .method_not_allowed_fallback(|method, uri| async move {
            no_route(StatusCode::METHOD_NOT_ALLOWED, &method, &uri)
        })
        .with_state(catalog)
}

async fn config() -> Reply {
    reply(json!({ "defaults": {}, "overrides": {}, "endpoints": ENDPOINTS }))
}

async fn list_namespaces(State(catalog): Shared, query: Parameters) -> Reply {
    let parent = query.parent.filter(|parent| !parent.is_empty());
    let parent = parent.as_deref().map(parse_namespace).transpose()?;
    reply(json!({ "namespaces": catalog.list_namespaces(parent.as_ref())? }))
}

async fn create_namespace(
    State(catalog): Shared,
    Body(new): Body<CreateNamespaceRequest>,
) -> Reply {
    catalog.add_namespace(new.namespace.clone(), new.properties.clone()).await?;
    reply(json!({ "namespace": new.namespace, "properties": new.properties }))
}

async fn load_namespace(State(catalog): Shared, Namespace(name): Namespace) -> Reply {
    reply(json!({ "properties": catalog.namespace_properties(&name)?, "namespace": name }))
}

async fn namespace_exists(State(catalog): Shared, Namespace(name): Namespace) -> Reply {
    catalog.namespace_properties(&name).map(no_content)
}

async fn drop_namespace(State(catalog): Shared, Namespace(name): Namespace) -> Reply {
    catalog.drop_namespace(name).await.map(no_content)
}

async fn update_namespace(
    State(catalog): Shared,
    Namespace(name): Namespace,
    Body(request): Body<UpdateNamespacePropertiesRequest>,
) -> Reply {
    let removals = request.removals.unwrap_or_default();
    if let Some(key) = removals.iter().find(|key| request.updates.contains_key(*key)) {
        let message = format!("property \"{key}\" is both updated and removed");
        let status = StatusCode::UNPROCESSABLE_ENTITY;
        return Ok(error_response(status, "UnprocessableEntityException", &message));
    }
    reply(catalog.update_namespace(name, request.updates, removals).await?)
}

async fn list_tables(State(catalog): Shared, Namespace(name): Namespace) -> Reply {
    reply(json!({ "identifiers": catalog.list_tables(&name)? }))
}

async fn create_table(
    State(catalog): Shared,
    Namespace(namespace): Namespace,
    Body(request): Body<CreateTableRequest>,
) -> Reply {
    let name = TableIdent::new(namespace, request.name.clone());
    let staged = request.stage_create == Some(true);
    let metadata = catalog.draft_table(&name, request)?;
    if staged {
        return table_reply(None, &metadata);
    }
    let version = catalog.publish(&name, metadata, None).await?;
    table_reply(Some(&version.pointer), &version.metadata)
}

async fn load_table(State(catalog): Shared, Table(name): Table) -> Reply {
    let version = catalog.current_version(&name).await?;
    table_reply(Some(&version.pointer), &version.metadata)
}

async fn table_exists(State(catalog): Shared, Table(name): Table) -> Reply {
    catalog.pointer(&name).map(no_content)
}

async fn commit_table(
    State(catalog): Shared,
    Table(name): Table,
    Body(request): Body<CommitTableRequest>,
) -> Reply {
    let commit = Commit { requirements: request.requirements, updates: request.updates };
    let version = catalog.commit_table(&name, commit).await?;
    table_reply(Some(&version.pointer), &version.metadata)
}

async fn drop_table(State(catalog): Shared, Table(name): Table, query: Parameters) -> Reply {
    // Python clients write "True".
    let purge = query.purge_requested.is_some_and(|value| value.eq_ignore_ascii_case("true"));
    catalog.drop_table(name, purge).await.map(no_content)
}

async fn rename_table(State(catalog): Shared, Body(names): Body<RenameTableRequest>) -> Reply {
    catalog.rename_table(names.source, names.destination).await.map(no_content)
}

fn reply(body: impl serde::Serialize) -> Reply {
    Ok(Json(body).into_response())
}

fn table_reply(pointer: Option<&str>, metadata: &TableMetadata) -> Reply {
    let metadata = metadata_json(metadata)?;
    reply(json!({ "metadata-location": pointer, "metadata": metadata, "config": {} }))
}

fn no_content<T>(_: T) -> Response {
    StatusCode::NO_CONTENT.into_response()
}

fn no_route(status: StatusCode, method: &Method, uri: &Uri) -> Response {
    let message = format!("{method} {} is not supported", uri.path());
    error_response(status, "UnsupportedOperationException", &message)
}

fn error_response(status: StatusCode, kind: &str, message: &str) -> Response {
    let error = json!({ "message": message, "type": kind, "code": status.as_u16() });
    (status, Json(json!({ "error": error }))).into_response()
}

impl IntoResponse for CatalogError {
    fn into_response(self) -> Response {
        use StatusCode as S;
        let (status, kind) = match self.failure {
            Failure::NoSuchNamespace => (S::NOT_FOUND, "NoSuchNamespaceException"),
            Failure::NoSuchTable => (S::NOT_FOUND, "NoSuchTableException"),
            Failure::AlreadyExists => (S::CONFLICT, "AlreadyExistsException"),
            Failure::NamespaceNotEmpty => (S::CONFLICT, "NamespaceNotEmptyException"),
            Failure::Conflict => (S::CONFLICT, "CommitFailedException"),
            Failure::Invalid => (S::BAD_REQUEST, "BadRequestException"),
            Failure::Denied => (S::FORBIDDEN, "ForbiddenException"),
            Failure::Unsupported => (S::NOT_ACCEPTABLE, "UnsupportedOperationException"),
            Failure::Unavailable => (S::SERVICE_UNAVAILABLE, "ServiceUnavailableException"),
            Failure::OutcomeUnknown => (S::INTERNAL_SERVER_ERROR, "CommitStateUnknownException"),
        };
        error_response(status, kind, &self.message)
    }
}

fn bad_request(error: impl ToString) -> CatalogError {
    Failure::Invalid.because(error)
}

fn parse_namespace(levels: &str) -> CatalogResult<NamespaceIdent> {
    NamespaceIdent::from_strs(levels.split(LEVEL_SEPARATOR)).map_err(bad_request)
}

// Axum's own extractors refuse in plain text, which Iceberg clients cannot parse.

struct Namespace(NamespaceIdent);

impl<S: Send + Sync> FromRequestParts<S> for Namespace {
    type Rejection = CatalogError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> CatalogResult<Self> {
        let path = Path::<String>::from_request_parts(parts, state).await;
        parse_namespace(&path.map_err(bad_request)?).map(Self)
    }
}

struct Table(TableIdent);

impl<S: Send + Sync> FromRequestParts<S> for Table {
    type Rejection = CatalogError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> CatalogResult<Self> {
        let path = Path::<(String, String)>::from_request_parts(parts, state).await;
        let Path((namespace, name)) = path.map_err(bad_request)?;
        Ok(Self(TableIdent::new(parse_namespace(&namespace)?, name)))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Parameters {
    parent: Option<String>,
    purge_requested: Option<String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Parameters {
    type Rejection = CatalogError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> CatalogResult<Self> {
        Query::try_from_uri(&parts.uri).map(|Query(query)| query).map_err(bad_request)
    }
}

struct Body<T>(T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = CatalogError;

    async fn from_request(request: Request, state: &S) -> CatalogResult<Self> {
        // Asking for JSON's content type keeps a web page from posting here without the browser's
        // cross-origin check.
        let json = Json::<T>::from_request(request, state).await;
        json.map(|Json(body)| Self(body)).map_err(|refusal| bad_request(refusal.body_text()))
    }
}
