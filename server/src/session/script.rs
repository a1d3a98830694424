//! Runs SQL text for a caller that is not on the wire: the console, the demo and the server itself.

use frazil_types::{Column, Datum, Error, Result};

use super::{Outcome, Session};

/// What one statement gave.
pub struct Answer {
    /// `None` if there were more rows than were wanted.
    pub tag: Option<String>,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Datum>>,
}

impl Session {
    /// Runs statements as one implicit transaction, and gives the rows of the last.
    pub async fn run_script(&mut self, sql: &str) -> Result<Vec<Vec<Datum>>> {
        let answers = self.answer_script(sql, usize::MAX, usize::MAX).await;
        self.remarks.clear();
        Ok(answers?.pop().map(|answer| answer.rows).unwrap_or_default())
    }

    /// The same, with an answer for each. A statement's rows end at `most_rows`, or soon after those of
    /// all have come to `most_bytes`.
    pub async fn answer_script(
        &mut self,
        sql: &str,
        most_rows: usize,
        most_bytes: usize,
    ) -> Result<Vec<Answer>> {
        let answers = self.run_statements(sql, most_rows, most_bytes).await;
        answers.inspect_err(|_| self.fail())
    }

    async fn run_statements(
        &mut self,
        sql: &str,
        most_rows: usize,
        mut bytes_left: usize,
    ) -> Result<Vec<Answer>> {
        const ROWS_AT_A_TIME: usize = 64;
        let (mut answers, mut statements) =
            (Vec::new(), frazil_planner::parse(sql)?.into_iter().peekable());
        while let Some(statement) = statements.next() {
            let prepared = self.prepare_once(statement)?;
            let mut cursor = match self
                .execute(prepared, Vec::new(), statements.peek().is_none())
                .await?
            {
                Outcome::Rows(cursor) => cursor,
                Outcome::Empty => continue,
                Outcome::Done(tag) => {
                    answers.push(Answer { tag: Some(tag), columns: Vec::new(), rows: Vec::new() });
                    continue;
                }
                Outcome::CopyIn(_) | Outcome::CopyOut(..) => {
                    return Err(Error::unsupported("COPY with no client"));
                }
            };
            let (mut rows, mut is_whole) = (Vec::new(), true);
            while let Some(batch) = self.fetch(&mut cursor, ROWS_AT_A_TIME).await? {
                let wanted =
                    if bytes_left == 0 { 0 } else { batch.len().min(most_rows - rows.len()) };
                bytes_left = bytes_left.saturating_sub(crate::engine::size_of_rows(&batch)?);
                for row in 0..wanted {
                    let cells = batch.columns().iter().zip(cursor.columns());
                    let cells =
                        cells.map(|(array, column)| Datum::from_array(array, row, &column.ty));
                    rows.push(cells.collect::<Result<_>>()?);
                }
                if wanted < batch.len() {
                    is_whole = false;
                    break;
                }
            }
            let tag = is_whole.then(|| cursor.tag(rows.len()));
            answers.push(Answer { tag, columns: cursor.columns().to_vec(), rows });
        }
        self.sync().await.map(|()| answers)
    }
}
