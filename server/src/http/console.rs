//! The console's files, which are in the binary.

use axum::Router;
use axum::http::header;
use axum::routing::get;

use crate::access::Gate;

/// Nothing from outside, no inline script, and no frame around it.
const POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! files {
    ($($kind:literal: $($name:literal),+;)+) => {
        &[$($((concat!("/", $name), $kind, include_str!(concat!("../../console/", $name))),)+)+]
    };
}

const FILES: &[(&str, &str, &str)] = files! {
    "text/html; charset=utf-8": "index.html";
    "text/css; charset=utf-8": "console.css";
    "image/svg+xml": "icon.svg";
    "text/javascript; charset=utf-8":
        "chart.js", "editor.js", "errors.js", "format.js", "graph.js", "lake.js", "main.js",
        "nodes.js", "page.js", "pipeline.js", "sql.js";
};

pub fn routes() -> Router<Gate> {
    FILES.iter().fold(Router::new(), |router, &(path, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path.trim_end_matches("index.html"), get((headers, text)))
    })
}
