//! The built-in catalog over the Iceberg REST protocol, for other engines to read and write through.
//!
//! Every error has the body that the protocol specifies. There are no views: the configuration says
//! so, and a client that asks all the same finds none.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use iceberg::{NamespaceIdent, TableIdent};
use iceberg_catalog_rest::{
    CommitTableRequest, CreateNamespaceRequest, CreateTableRequest, RegisterTableRequest,
    RenameTableRequest, UpdateNamespacePropertiesRequest,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::BuiltinCatalog;
use super::commit::Author;
use super::extractors::{Body, Namespace, Parameters, Table, parse_namespace};
use super::permit::Client;
use crate::catalog::metadata::Version;
use crate::catalog::{CatalogError, CatalogResult, Commit, Failure, invalid};
use crate::store::Properties;

type Shared = State<Arc<BuiltinCatalog>>;
type Reply = CatalogResult<Response>;

const ENDPOINTS: [&str; 16] = [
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
    "POST /v1/{prefix}/namespaces/{namespace}/register",
    "POST /v1/{prefix}/tables/rename",
    "POST /v1/{prefix}/transactions/commit",
];

/// Each request must carry an `Arc<dyn Permit>` among its extensions.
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
        .route("/v1/namespaces/{namespace}/register", post(register_table))
        .route("/v1/transactions/commit", post(commit_transaction))
        .route("/v1/namespaces/{namespace}/views", get(list_views).post(create_view))
        .route(
            "/v1/namespaces/{namespace}/views/{view}",
            get(no_view).post(no_view).delete(no_view),
        )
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
    let parent = query.parent.as_deref().filter(|parent| !parent.is_empty());
    let parent = parent.map(parse_namespace).transpose()?;
    let all = catalog.list_namespaces(parent.as_ref()).await?;
    let (page, next) =
        query.page(all, |name: &NamespaceIdent| name.last().map_or("", String::as_str));
    reply(json!({ "namespaces": page, "next-page-token": next }))
}

async fn create_namespace(
    State(catalog): Shared,
    client: Client,
    Body(new): Body<CreateNamespaceRequest>,
) -> Reply {
    client.changes(&new.namespace)?;
    catalog.add_namespace(new.namespace.clone(), new.properties.clone()).await?;
    reply(json!({ "namespace": new.namespace, "properties": new.properties }))
}

async fn load_namespace(State(catalog): Shared, Namespace(name): Namespace) -> Reply {
    reply(json!({ "properties": catalog.namespace_properties(&name).await?, "namespace": name }))
}

async fn namespace_exists(State(catalog): Shared, Namespace(name): Namespace) -> Reply {
    catalog.namespace_properties(&name).await.map(no_content)
}

async fn drop_namespace(
    State(catalog): Shared,
    client: Client,
    Namespace(name): Namespace,
) -> Reply {
    client.changes(&name)?;
    catalog.drop_namespace(name).await.map(no_content)
}

async fn update_namespace(
    State(catalog): Shared,
    Namespace(name): Namespace,
    client: Client,
    Body(request): Body<UpdateNamespacePropertiesRequest>,
) -> Reply {
    client.changes(&name)?;
    let removals = request.removals.unwrap_or_default();
    if let Some(key) = removals.iter().find(|key| request.updates.contains_key(*key)) {
        let message = format!("property \"{key}\" is both updated and removed");
        let status = StatusCode::UNPROCESSABLE_ENTITY;
        return Ok(error_response(status, "UnprocessableEntityException", &message));
    }
    reply(catalog.update_namespace(name, request.updates, removals).await?)
}

async fn list_tables(
    State(catalog): Shared,
    Namespace(name): Namespace,
    client: Client,
    query: Parameters,
) -> Reply {
    let mut tables = catalog.list_tables(&name).await?;
    tables.retain(|table| client.reads(table).is_ok());
    let (page, next) = query.page(tables, |table| &table.name);
    reply(json!({ "identifiers": page, "next-page-token": next }))
}

async fn create_table(
    State(catalog): Shared,
    Namespace(namespace): Namespace,
    client: Client,
    Body(request): Body<CreateTableRequest>,
) -> Reply {
    let name = TableIdent::new(namespace, request.name.clone());
    client.writes(&name)?;
    let staged = request.stage_create == Some(true);
    let first = catalog.draft_table(&name, request).await?;
    let version = first.version.clone();
    if !staged {
        catalog.publish(&[(name, first)], Author::Client).await?;
    }
    table_reply(Some(version.pointer.as_str()).filter(|_| !staged), &version)
}

async fn register_table(
    State(catalog): Shared,
    Namespace(namespace): Namespace,
    client: Client,
    Body(request): Body<RegisterTableRequest>,
) -> Reply {
    let (name, overwrites) =
        (TableIdent::new(namespace, request.name), request.overwrite == Some(true));
    client.writes(&name)?;
    let version = catalog.register_table(name, request.metadata_location, overwrites).await?;
    table_reply(Some(&version.pointer), &version)
}

async fn load_table(State(catalog): Shared, client: Client, Table(name): Table) -> Reply {
    client.reads(&name)?;
    let version = catalog.current_version(&name).await?;
    table_reply(Some(&version.pointer), &version)
}

async fn table_exists(State(catalog): Shared, client: Client, Table(name): Table) -> Reply {
    client.reads(&name)?;
    catalog.pointer(&name).await.map(no_content)
}

async fn commit_table(
    State(catalog): Shared,
    Table(name): Table,
    client: Client,
    Body(request): Body<CommitTableRequest>,
) -> Reply {
    client.writes(&name)?;
    let commit = Commit { requirements: request.requirements, updates: request.updates };
    let versions = catalog.commit_tables(&[(name, commit)], Author::Client).await?;
    let version = versions.first().ok_or_else(|| invalid("nothing was committed"))?;
    table_reply(Some(&version.pointer), version)
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Transaction {
    table_changes: Vec<CommitTableRequest>,
}

async fn commit_transaction(
    State(catalog): Shared,
    client: Client,
    Body(transaction): Body<Transaction>,
) -> Reply {
    let commit = |CommitTableRequest { identifier, requirements, updates }| {
        let name =
            identifier.ok_or_else(|| invalid("a change in a transaction must name its table"))?;
        client.writes(&name)?;
        Ok((name, Commit { requirements, updates }))
    };
    let commits =
        transaction.table_changes.into_iter().map(commit).collect::<CatalogResult<Vec<_>>>()?;
    catalog.commit_tables(&commits, Author::Client).await.map(no_content)
}

async fn drop_table(
    State(catalog): Shared,
    client: Client,
    Table(name): Table,
    query: Parameters,
) -> Reply {
    client.writes(&name)?;
    // Python clients write "True".
    let purge = query.purge_requested.is_some_and(|value| value.eq_ignore_ascii_case("true"));
    catalog.remove_table(name, purge).await.map(no_content)
}

async fn rename_table(
    State(catalog): Shared,
    client: Client,
    Body(names): Body<RenameTableRequest>,
) -> Reply {
    client.writes(&names.source).and(client.writes(&names.destination))?;
    catalog.rename_table(names.source, names.destination).await.map(no_content)
}

async fn list_views(State(catalog): Shared, Namespace(name): Namespace) -> Reply {
    catalog.namespace_properties(&name).await?;
    reply(json!({ "identifiers": [] }))
}

async fn create_view() -> CatalogError {
    Failure::Unsupported.because("Iceberg views are not supported")
}

async fn no_view(Table(name): Table) -> Response {
    let message = format!("Iceberg view \"{name}\" does not exist");
    error_response(StatusCode::NOT_FOUND, "NoSuchViewException", &message)
}

fn reply(body: impl Serialize) -> Reply {
    Ok(Json(body).into_response())
}

fn table_reply(pointer: Option<&str>, version: &Version) -> Reply {
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Loaded<'a> {
        metadata_location: Option<&'a str>,
        metadata: &'a RawValue,
        config: Properties,
    }
    reply(Loaded {
        metadata_location: pointer,
        metadata: version.json(),
        config: Properties::new(),
    })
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
            Failure::Unavailable | Failure::Storage => {
                (S::SERVICE_UNAVAILABLE, "ServiceUnavailableException")
            }
            Failure::OutcomeUnknown => (S::INTERNAL_SERVER_ERROR, "CommitStateUnknownException"),
        };
        error_response(status, kind, &self.message)
    }
}
