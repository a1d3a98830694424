//! The relations of `pg_catalog` and `information_schema`: their names, oids and columns.

use super::Object;

/// Each is an [`super::ObjectKind::Catalog`] in one of the two schemas, with an oid below 16384.
pub fn objects(_pg_catalog: &Object, _information_schema: &Object) -> Vec<Object> {
    Vec::new()
}
