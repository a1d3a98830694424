//! The replies that take more than a constructor: errors, notices, settings and descriptions.

use frazil_types::{Column, Error, Notice};
use pgwire::messages::data::{FieldDescription, NoData, RowDescription};
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::startup::ParameterStatus;

use super::Failure;

use super::socket::Socket;
use crate::session::{Formats, Session};

#[derive(Clone, Copy)]
pub enum Severity {
    Warning,
    Error,
    Fatal,
}

impl Socket {
    pub fn send_report(&mut self, severity: Severity, error: &Error) -> Result<(), Failure> {
        let word = match severity {
            Severity::Warning => "WARNING",
            Severity::Error => "ERROR",
            Severity::Fatal => "FATAL",
        };
        let mut fields = fields(word, error.state.code(), &error.message);
        fields.extend(error.detail.as_deref().map(|detail| field(b'D', detail)));
        fields.extend(error.hint.as_deref().map(|hint| field(b'H', hint)));
        fields.extend(error.position.map(|position| (b'P', position.to_string())));
        let optional = [
            (b'W', &error.context),
            (b's', &error.schema),
            (b't', &error.table),
            (b'c', &error.column),
            (b'n', &error.constraint),
        ];
        fields.extend(
            optional.into_iter().filter_map(|(kind, text)| Some(field(kind, text.as_ref()?))),
        );
        match severity {
            Severity::Warning => self.send(NoticeResponse::new(fields)),
            Severity::Error | Severity::Fatal => self.send(ErrorResponse::new(fields)),
        }
    }

    pub fn send_notice(&mut self, notice: &Notice) -> Result<(), Failure> {
        self.send(NoticeResponse::new(fields("NOTICE", "00000", &notice.0)))
    }

    pub fn send_changed_settings(&mut self, session: &mut Session) -> Result<(), Failure> {
        let mut changes = session.take_changed_settings().into_iter();
        changes.try_for_each(|(name, value)| self.send(ParameterStatus::new(name.into(), value)))
    }

    /// Describes the rows of a statement, or says that it gives none.
    pub fn send_columns(
        &mut self,
        columns: Option<&[Column]>,
        formats: &Formats,
    ) -> Result<(), Failure> {
        let Some(columns) = columns else { return self.send(NoData::new()) };
        let fields = columns.iter().enumerate().map(|(index, Column { name, ty })| {
            let format = formats.of(index) as i16;
            FieldDescription::new(name.clone(), 0, 0, ty.oid(), ty.size(), ty.modifier(), format)
        });
        self.send(RowDescription::new(fields.collect()))
    }
}

fn fields(severity: &str, code: &str, message: &str) -> Vec<(u8, String)> {
    vec![field(b'S', severity), field(b'V', severity), field(b'C', code), field(b'M', message)]
}

/// A message may quote outside data, in which a zero byte would end the field.
fn field(kind: u8, text: &str) -> (u8, String) {
    (kind, text.replace('\0', "\\0"))
}
