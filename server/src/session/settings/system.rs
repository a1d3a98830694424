//! `ALTER SYSTEM`: what a setting is when a session starts. It holds at once in the session that
//! gives it, and is no part of any transaction.

use frazil_planner::catalog::{ObjectId, ROOT_NAME, denied};
use frazil_types::{Error, Result, SqlState};

use super::parse::show_bool;
use super::{Settings, find};
use crate::engine::Engine;
use crate::session::Session;

/// Those that decide what a new object is, and the time limits.
const SYSTEM_WIDE: [&str; 10] = [
    "backfill_rate_limit",
    "background_ddl",
    "default_on_conflict",
    "iceberg_engine_connection",
    "idle_in_transaction_session_timeout",
    "idle_session_timeout",
    "lock_timeout",
    "sink_rate_limit",
    "source_rate_limit",
    "statement_timeout",
];

impl Settings {
    pub fn of_new_session(user: ObjectId, engine: &Engine) -> Result<Self> {
        let catalog = engine.catalog();
        let settings = Self::new(&catalog.role_name(user));
        for (name, value) in engine.system_settings()? {
            settings.configure(&name, &value)?;
        }
        if let Some((_, role)) = catalog.role(user) {
            // A role that it can no longer become must not lock it out.
            let mut own = role.settings.clone();
            own.retain(|name, value| {
                name != "role" || catalog.acting_role(user, Some(value)).is_ok()
            });
            settings.configure_all(&own)?;
            settings.describe("is_superuser", &show_bool(role.is_superuser))?;
        }
        Ok(settings)
    }
}

impl Session {
    pub(in crate::session) async fn alter_system(
        &mut self,
        name: &str,
        value: Option<&str>,
    ) -> Result<()> {
        if !self.catalog().rights(self.role()).is_superuser() {
            return Err(denied("permission denied to alter the system")
                .with_detail("It takes a superuser."));
        } else if self.status() != crate::session::Status::Implicit {
            let message = "ALTER SYSTEM cannot run inside a transaction block";
            return Err(Error::new(SqlState::ActiveSqlTransaction, message));
        }
        self.refuse_if_read_only("ALTER SYSTEM")?;
        let names = if name == super::ALL { &SYSTEM_WIDE[..] } else { &[name] };
        for name in names {
            let (_, setting) = find(name)?;
            if !SYSTEM_WIDE.contains(&setting.name) {
                return Err(Error::unsupported(format_args!("ALTER SYSTEM for \"{name}\""))
                    .with_hint(format!("It can change {}.", SYSTEM_WIDE.join(", "))));
            }
            let text = value.or(setting.default).unwrap_or_default();
            Settings::new(ROOT_NAME).configure(name, text)?;
            self.commit_implicit_writes().await?;
            self.engine.set_system_setting(setting.name, value).await?;
            self.settings.configure(name, text)?;
        }
        Ok(())
    }
}
