//! JSON functions and operators.

use crate::scalar::Tables;

pub(crate) static TABLES: Tables = &[];
